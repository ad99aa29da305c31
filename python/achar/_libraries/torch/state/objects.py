"""Defines the kinds of torch's modules, optimizers, generators and loaders.

They are restored attribute by attribute. That covers what a `state_dict` leaves out (modes, plain
attributes, transient buffers), and `Optimizer.load_state_dict` would round state to each
parameter's type.
"""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from achar._errors import SaveError
from achar._libraries.torch import settings
from achar._libraries.torch.internals import loaders, modules
from achar._state import kinds
from achar._state.kinds import CONTENTS, Key, Kind, Parts


class Module(kinds.Instance):
    has_state_dict = True
    ignored: tuple[str, ...] = (modules.COMPILED_CALL, "_is_torch_compile", "_flat_weight_refs")
    tables = ("_modules", "_parameters", "_buffers")

    def weights(self, obj: Any) -> Mapping[str, Any]:
        return {
            prefix + name: tensor
            for prefix, module in modules.descend(obj)
            for name, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None
        }


class ScriptModule(Module):
    """A TorchScript module, whose parameter, buffer and child tables are views of a C++ object."""

    def parts(self, obj: Any) -> Parts:
        tables = (obj._parameters, obj._buffers, obj._modules)
        held: Parts = {(name,): value for table in tables for name, value in table.items()}
        return {**held, "training": obj.training}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        for key, value in changed.items():
            setattr(obj, key[0] if type(key) is tuple else str(key), value)


class Optimizer(kinds.Instance):
    has_state_dict = True
    # A scheduler puts a shim at `step`, only to warn of calls in the wrong order.
    ignored = ("step", "_zero_grad_profile_name")


class Generator(Kind):
    holds_state = is_always_saved = is_generator = True

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: obj.get_state().numpy().tobytes()}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        state = obj.get_state()
        obj.set_state(state.new_tensor(list(changed[CONTENTS])))


class Stream(Kind):
    """A stream or an event. It has no parts, but one that the loop made has to be made again."""

    holds_state = True


class Loader(kinds.Instance):
    is_always_saved = True
    ignored = ("_iterator", "_IterableDataset_len_called")

    def parts(self, obj: Any) -> Parts:
        if not obj.persistent_workers:
            return super().parts(obj)
        workers = or_refused(lambda: loaders.workers_state(obj))
        return {**super().parts(obj), CONTENTS: workers}

    def finish(self, obj: Any, changed: Parts) -> None:
        if CONTENTS in changed:
            loaders.set_workers_state(obj, changed[CONTENTS])


class Refused:
    """Defers an error until pickling, so that the owner can still be excluded or restored into."""

    def __init__(self, error: SaveError) -> None:
        self._reason = str(error)

    def __reduce__(self) -> NoReturn:
        raise SaveError(self._reason)


def or_refused(read: Callable[[], Any]) -> Any:
    try:
        return read()
    except SaveError as error:
        return Refused(error)


class Settings(Kind):
    """The numeric settings, which a loop may change as it changes a variable."""

    holds_state = True
    is_compared = False

    def parts(self, obj: Any) -> Parts:
        return {name: value for name, value in settings.current().items() if name != "__version__"}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        for name, value in changed.items():
            settings.change(str(name), value)


class HookCounter(Kind):
    """The global counter from which torch takes the key of every hook."""

    holds_state = is_always_saved = True

    def parts(self, obj: Any) -> Parts:
        return {CONTENTS: obj.next_id}

    def assign(self, obj: Any, keys: list[Key], changed: Parts) -> None:
        modules.reserve_hook_ids(changed[CONTENTS] - 1)
