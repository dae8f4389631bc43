from tests.operations.helpers import audit


def test_get_blocked_be_found_and_unlocked_and_log_in(
    configure, alice, admin_user, live_server, page
):
    configure(ALGORITHM="sliding")  # A fixed window could end between two tries.

    def submit(tab, url, name, password):
        tab.goto(live_server.url + url)
        tab.fill("[name=username]", name)
        tab.fill("[name=password]", password)
        with tab.expect_navigation() as navigation:
            tab.press("[name=password]", "Enter")
        return navigation.value.status

    login = "/accounts/login/?next=/accounts/password_change/"
    assert [submit(page, login, "alice", "wrong") for _ in range(5)] == [200] * 5
    assert submit(page, login, "alice", "correct") == 429

    support = page.context.browser.new_page()
    requested = []
    support.on("request", lambda request: requested.append(request.url))
    submit(support, "/admin/", "admin", "password")
    support.get_by_role("link", name="Counters").click()
    support.fill("#searchbar", "Alice ")
    support.get_by_role("button", name="Search").click()
    unlock = support.get_by_role("button", name="Unlock all for alice")
    unlock.wait_for()
    blocked = support.locator("tr.rlg-blocked").inner_text()
    assert "login-pair" in blocked
    assert "minutes left" in blocked
    unlock.click()
    support.get_by_text("Cleared 2 counters.").wait_for()
    assert all(url.startswith(live_server.url) for url in requested)

    assert submit(page, login, "alice", "correct") == 200
    assert page.url.endswith("/accounts/password_change/")
    assert audit("action", "actor") == [("blocked", ""), ("unlocked", "admin")]
