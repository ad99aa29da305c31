"""The pickler, and the terms that reducers return to it."""

from collections.abc import Callable, Iterator
from typing import Any, Final, final

from achar._arrays.view import View
from achar._objects.walk.session import Session

@final
class Global:
    """A reference to `qualname` in `module`. The walk writes it without checking that it exists."""

    def __new__(cls, module: str, qualname: str, /) -> Global: ...
    @property
    def module(self) -> str: ...
    @property
    def qualname(self) -> str: ...

@final
class Recipe:
    """A call `make(*args)`, whose result is filled in as by the six values of `__reduce__`.

    The result is memoized before `items`, `pairs` and `state` are written, so those may lead back
    to it; `args` may not. Returned by a reducer, a recipe stands for the reduced object. It may
    also stand anywhere inside another answer, where it is memoized by its own identity: one recipe
    used twice builds one object, and recipes in a state run in order, as steps.
    """

    def __new__(
        cls,
        make: Any,
        args: tuple[Any, ...] = (),
        state: Any = None,
        items: Iterator[Any] | None = None,
        pairs: Iterator[tuple[Any, Any]] | None = None,
        setter: Any = None,
    ) -> Recipe: ...
    make: Final[Any]
    args: Final[tuple[Any, ...]]
    state: Final[Any]
    items: Final[Iterator[Any] | None]
    pairs: Final[Iterator[tuple[Any, Any]] | None]
    setter: Final[Any]

@final
class Named:
    """Labels `value` for error paths and tensor names. Only `value` is written to the stream.

    `label` replaces the position or key that leads to the value; `None` adds no step. If the value
    is a dict, its keys are shown as attributes. The labels `<globals>` and `<closure>` mark values
    that functions capture. `role` is one of:

    - `"owned"`: a dict of a module's parameters, buffers or children, whose keys make up
      `state_dict` names. Such names win over all others.
    - `"wrapped"`: the same, but its keys add no step, as with `_orig_mod`.
    - `"part"`: a piece of a tensor, such as its `indices`, named after each of that tensor's names.

    Without a `Named`, an argument is shown as its position (a `View` adds no step), and the keys of
    a state dict as attributes.
    """

    def __new__(cls, label: str | None, value: Any, role: str | None = None, /) -> Named: ...
    label: Final[str | None]
    value: Final[Any]

def reduce_scalar(template: Recipe | Named, scalar: Any, session: Session, /) -> Recipe | Named:
    """Add the scalar's bytes to a template: to a recipe's arguments, or to a tuple in a `Named`."""

def reduce_array(
    template_of: Callable[[Any, bool], Recipe | None], array: Any, session: Any, /
) -> Any:
    """Fill in the template of a NumPy array, or return `NotImplemented`.

    A view's template gets the array that has its memory and the offset in that, and any other gets
    the array's bytes. `template_of(array, is_view)` is asked once for each dtype, shape, strides
    and writeability. It must give `None` for an array that is neither contiguous nor a view.
    `session.inlining` is an `achar._state.inlining.Inlining`.
    """

def digest_array(
    template_of: Callable[[Any, bool], Recipe | None], array: Any, session: Any, /
) -> Any:
    """The same, but take no array for a view, and no memory for reserved."""

def set_dict(obj: object, attributes: dict[str, Any], /) -> None:
    """Replace an instance's `__dict__`, past any hook, and even where it is read-only."""

@final
class Walker:
    """Writes objects as pickle streams. Its dumps share one memo and one tensor table."""

    def __new__(
        cls,
        session: Session,
        protocol: int = 5,
        write: Callable[[Any], object] | None = None,
        buffer_callback: Callable[[Any], object] | None = None,
    ) -> Walker: ...
    def dump(
        self,
        obj: Any,
        persistent_id: Callable[[Any], Any] | None = None,
        alias_of: Callable[[Global], Global] | None = None,
        /,
    ) -> bytes:
        """Return the stream for `obj`, or empty bytes if it went to `write`.

        `alias_of` gives the name to write in place of each global's own.
        """
    def clear_memo(self) -> None:
        """Make the next stream standalone. A `View` that recurs keeps its index in the table."""
    def has_met(self, obj: object, /) -> bool:
        """Whether `obj` is in the memo."""
    def views(self) -> list[View]:
        """Return the tensor table, in the order of the persistent ids."""
    def names(self) -> list[tuple[tuple[str, ...], int]]:
        """Return each view's names (best first, unescaped) and the best one's rank (lower wins)."""
    def name_of(self, obj: Any, /) -> str | None:
        """Return the best name of a module or an object that holds tensors; empty for the root."""
    def captured(self) -> list[tuple[str, int]]:
        """Return (path, bytes) for each large value reached only through globals or closures."""
    def globals(self) -> list[Global]:
        """Return each global that was written."""
