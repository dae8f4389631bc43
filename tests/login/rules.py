from django_ratelimit_guard import guard_login, guard_password_reset

RULES = {
    "admin:login": guard_login(),
    "/rule/*": guard_login,
    "/rule-reset/": guard_password_reset,
}
