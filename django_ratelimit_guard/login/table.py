"""The table of known views. Each module in known/ holds the rows of one package.

A module has PACKAGES, which maps the name of a module to a function that returns its rows. That
function is called, and the rows' views are imported, only if a view of the site comes from there.
"""

import inspect
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cache, lru_cache, wraps
from importlib import import_module
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from django.core.exceptions import BadRequest, SuspiciousOperation
from django.core.signals import setting_changed
from django.http.multipartparser import MultiPartParserError

from ..conf import on_reset, warn_once
from ..core.exceptions import UncountableBody
from ..transactions import raise_if_transaction_lost
from ..urlconf.routes import all_routes
from ..urlconf.views import form_of, owner_and_actions
from . import known
from .signin import Guard

T = TypeVar("T")


class Row:
    """One view, and the guards for what it checks. With none, the view checks nothing.

    `view` is the dotted path of a class, whose subclasses match too, or of a function. `action`
    keeps the row to one method of an AdminSite or a viewset, and `form` to views with such a form.
    `needs` has the dotted paths of whatever else the guards rely on.
    """

    def __init__(
        self,
        view: str,
        *guards: Guard,
        action: str | None = None,
        form: str | None = None,
        needs: Sequence[str] = (),
    ) -> None:
        self.view, self.action, self.form, self.needs = view, action, form, needs
        self.guards = tuple(_catching_errors(guard, view) for guard in guards)

    def __repr__(self) -> str:
        return f"{self.view}.{self.action}" if self.action else self.view


class _Imported(NamedTuple):
    row: Row
    view: Any
    form: Any


class _Package(NamedTuple):
    rows: list[_Imported]
    problems: list[str]


def per_site(function: Callable[..., T]) -> Callable[..., T]:
    """Cache a function until any setting changes, since the rows read other packages' settings."""
    cached = lru_cache(maxsize=8192)(function)
    setting_changed.connect(lambda **kwargs: cached.cache_clear(), weak=False)
    on_reset(cached.cache_clear)

    @wraps(function)
    def call(*args: Any) -> T:
        try:
            return cached(*args)
        except TypeError:  # A view may be any callable, even one that can't be hashed.
            return function(*args)

    return call


@per_site
def guards_of(view: Any) -> tuple[Guard, ...]:
    """The guards that the table has for this view. This may make a form, and so may block."""
    return tuple(guard.fitted_to(view) for row in _rows_of(view) for guard in row.guards)


def is_known(view: Any) -> bool:
    return any(row.guards for row in _rows_of(view))


def _rows_of(view: Any) -> list[Row]:
    """The rows that fit the view most closely."""
    matches = [
        (rank, each.row)
        for name in _packages_of(view)
        for each in _load(name).rows
        if (rank := _rank(each, view)) is not None
    ]
    best = min((rank for rank, _ in matches), default=None)
    return [row for rank, row in matches if rank == best]


def all_rows() -> list[Row]:
    """The rows of the packages that this site uses."""
    return [each.row for package in _packages_in_use() for each in package.rows]


def problems() -> list[str]:
    """A sentence for each row that doesn't fit the installed version of its package."""
    return [problem for package in _packages_in_use() for problem in package.problems]


def owes_a_code(user: Any) -> bool:
    """Whether the user has a second factor that this login has not asked for."""
    askers = [module.owes_a_code for module in _modules() if hasattr(module, "owes_a_code")]
    return any(_or_default(ask, ask.__module__, False)(user) for ask in askers)


@cache
def _modules() -> list[ModuleType]:
    names = [module.name for module in pkgutil.iter_modules(known.__path__)]
    return [import_module(f"{known.__name__}.{name}") for name in names]


@cache
def _row_makers() -> dict[str, Callable[[], Sequence[Row]]]:
    listed = [getattr(module, "PACKAGES", {}) for module in _modules()]
    return {name: make for packages in listed for name, make in packages.items()}


def _packages_of(view: Any) -> list[str]:
    bases = [base for each in (owner_and_actions(view)[0], form_of(view)) for base in _mro(each)]
    homes = {f"{getattr(each, '__module__', '')}." for each in (view, *bases)}
    return [name for name in _row_makers() if any(home.startswith(f"{name}.") for home in homes)]


def _packages_in_use() -> list[_Package]:
    names = {name for route in all_routes() for name in _packages_of(route.view)}
    return [_load(name) for name in sorted(names)]


@per_site
def _load(name: str) -> _Package:
    # A new version of a package can break our use of it in any way, and none may cause a 500.
    package = _Package([], [])
    try:
        rows = _row_makers()[name]()
    except Exception as error:
        rows = []
        package.problems.append(f"The views of {name} are not guarded ({error!r}).")
    for row in rows:
        try:
            view, form = pkgutil.resolve_name(row.view), row.form and pkgutil.resolve_name(row.form)
            for path in [*row.needs, repr(row)]:
                pkgutil.resolve_name(path)
        except Exception as error:
            package.problems.append(f"The view {row!r} is not guarded ({error!r}).")
        else:
            package.rows.append(_Imported(row, view, form))
    for problem in package.problems:  # We log them too, since a server runs no system checks.
        warn_once(problem)
    return package


def _rank(imported: _Imported, view: Any) -> tuple[bool, int] | None:
    """How closely the row fits the view, or None if it doesn't. The lowest rank wins.

    A row that names a form comes first, and then the one whose class is the view's nearest base.
    """
    row, target, form = imported
    cls, actions = owner_and_actions(view)
    if (row.action and row.action not in actions) or (form and form not in _mro(form_of(view))):
        return None
    if not isinstance(target, type):
        return (not form, -1) if inspect.unwrap(view) is inspect.unwrap(target) else None
    return (not form, _mro(cls).index(target)) if target in _mro(cls) else None


def _mro(cls: Any) -> tuple[type, ...]:
    return getattr(cls, "__mro__", ())


def _catching_errors(guard: Guard, view: str) -> Guard:
    """A copy of the guard. If one of its functions raises, the try counts and there is no 500."""
    values = {field.name: getattr(guard, field.name) for field in fields(guard)}
    functions = {name: f for name, f in values.items() if callable(f) and not isinstance(f, type)}
    safe: dict[str, Any] = {
        name: _or_default(function, view, True if name == "when" else None)
        for name, function in functions.items()
    }
    return replace(guard, **safe)


def _or_default(function: Callable[..., Any], view: str, default: object) -> Callable[..., Any]:
    @wraps(function)
    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except (UncountableBody, BadRequest, SuspiciousOperation, MultiPartParserError):
            raise  # The request is at fault, and gets 400.
        except Exception as error:
            raise_if_transaction_lost(error)
            kind = type(error).__name__
            warn_once(f"The guard of {view} raised {kind}, so it may count more than it should.")
            return default

    return call
