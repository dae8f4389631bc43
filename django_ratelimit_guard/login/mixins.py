"""Running one URL's view with a mixin, so that AUTO_GUARD can see the form inside it.

The middleware can't call a subclass's view in its place: that would skip the site's decorators, the
later middleware and ATOMIC_REQUESTS. Patching the class would change every other use of it. But a
view sets each argument of as_view() on its new instance, and __class__ can be one of them.
"""

from contextlib import suppress
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver

from ..conf import warn_once
from ..urlconf.routes import view_class
from ..urlconf.views import arguments_of

_changed_arguments: list[dict[str, Any]] = []


def mix_in(view: Any, mixin: type) -> None:
    cls, arguments = view_class(view), arguments_of(view)
    if "__class__" in arguments or cls is None or issubclass(cls, mixin):
        return
    names = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    with suppress(TypeError):  # A site's own __init__ may take no such argument.
        subclass = type(cls)(cls.__name__, (mixin, cls), names)
        if type(cls(**arguments, __class__=subclass)) is subclass:
            arguments["__class__"] = subclass
            _changed_arguments.append(arguments)
            return
    warn_once(f"{cls.__name__} is only partly guarded. Pass **kwargs on from its __init__().")


@receiver(setting_changed)
def _undo(**kwargs: Any) -> None:
    """A test that turns AUTO_GUARD off must get the site's own views back."""
    while _changed_arguments:
        _changed_arguments.pop().pop("__class__", None)
