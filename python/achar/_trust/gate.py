"""The policy for an untrusted stream, which checks each step before it is taken."""

from enum import Enum
from types import FunctionType, ModuleType
from typing import Any, TypeVar

from achar._errors import UntrustedError, printable
from achar._trust import costs, idioms, rebuilders, standard, trust, wildcards
from achar._trust.host import NAMED, Name, Policy, dotted, name_of, set_plain_state
from achar._trust.rule import NONE, VALUE, Rule, UnusualError, expect

_T = TypeVar("_T")

_SHARED = (*NAMED, ModuleType, Enum)
_MAKERS_OF_CALLABLES = ("functools", "operator")


class Gate(Policy):
    """Allows what the rules allow, and lets the stream call and fill the names in `trust=`."""

    def __init__(self, label: str, trusted: frozenset[str] = frozenset()) -> None:
        super().__init__()
        self._label, self._trusted_names = label, trusted
        self._rules: dict[int, Rule] = {}
        self._trusted: set[int] = set()
        self._setters: set[int] = set()
        self._made_by_trusted: set[type] = set()
        self._reviewed: set[int] = set()  # The classes that only a reviewed wildcard covers.
        self._kept: list[Any] = []  # Kept alive, so that the ids above are not reused.
        self._fragile: list[Any] = []
        self.begin(0)

    def begin(self, stream_size: int) -> None:
        self.steps = costs.steps_for(stream_size)
        self.budget = costs.Budget(self.steps)

    def end(self) -> None:
        fragile, self._fragile = self._fragile, []
        costs.check_chains(fragile)

    def find(self, module: str, qualname: str) -> Any:
        name = module, qualname
        is_listed = dotted(name) in self._trusted_names
        if not is_listed and (idiom := idioms.IDIOMS.get(name)):
            self.allow(self.seal(idiom.stand_in), idiom.rule)
            return idiom.stand_in
        rule = trust.rule_in_force(name, self._trusted_names)
        if rule is None:
            trust.check(self._label, [name], self._trusted_names)
            if not is_listed:
                return self._find_covered(name)
        found = self.seal(super().find(module, qualname))
        self.allow(found, rule)
        if module == rebuilders.MODULE and rebuilders.is_setter(qualname):
            self._setters.add(id(found))
        if name == (rebuilders.MODULE, "std_construct"):
            self.allow(found, rebuilders.CONSTRUCT)
        return found

    def _find_covered(self, name: Name) -> Any:
        if not wildcards.covers(self._trusted_names, name):
            raise self._refusal(f"names {dotted(name)}")
        found = self.seal(super().find(*name))
        self.allow(found, wildcards.rule_for(name))
        if wildcards.review_of(name_of(found)):
            self._reviewed.add(id(found))
            self.plain.discard(id(found))
        return found

    def allow(self, found: Any, rule: Rule | None = None) -> None:
        """Let the stream use a sealed object under `rule`, or freely if there is no rule."""
        if rule is not None:
            self._rules[id(found)] = rule
            return
        self._trusted.add(id(found))
        if _is_plain_class(found):
            self.plain.add(id(found))

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        rule = self._rules.get(id(function), VALUE)
        if rule.call:
            return self._checked(rule.call, function, args, rule.weighed)
        if not (self.may_call(function) if args else self.trusts(function)):
            raise self._refusal(f"calls {_described(function)}")
        if id(function) in self._setters and args and id(args[0]) in self.foreign:
            raise self._refusal(f"changes {_described(args[0])}, which it did not make")
        return self.adopt(function, function(*args))

    def new(self, cls: Any, args: tuple[Any, ...], keywords: dict[str, Any] | None = None) -> Any:
        rule = self._rules.get(id(cls), VALUE)
        if rule.new and not keywords:
            return self._checked(rule.new, cls, args, rule.weighed)
        if not self.trusts(cls):
            raise self._refusal(f"makes an instance of {_described(cls)} in an unusual way")
        return self.adopt(cls, super().new(cls, args, keywords))

    def _checked(self, check: Any, subject: Any, args: tuple[Any, ...], weighed: slice) -> Any:
        if args and weighed.stop != 0:
            self.budget.weigh(args[weighed])
        try:
            return check(self, subject, *args)
        except UnusualError as error:
            raise self._refusal(f"uses {name_of(subject)} with {error}") from None

    def adopt(self, maker: Any, result: Any) -> Any:
        """Record what the stream may do with the result of a trusted call."""
        kind = type(result)
        is_class = isinstance(maker, type)
        # A function may return a container that it shares, and no pickler fills such a result.
        if issubclass(kind, _SHARED) or (not is_class and kind in (list, dict, set)):
            self.seal(result)
        else:
            self._made_by_trusted.add(kind)
        if callable(result) and (not is_class or maker.__module__ in _MAKERS_OF_CALLABLES):
            self._kept.append(result)
            self._trusted.add(id(result))
        return result

    def build(self, obj: Any, state: Any) -> Any:
        rule = self._rule_for_changing(obj)
        if rule is not None and rule.build:
            return self._checked(rule.build, obj, (state,), NONE)
        if rule is not None and type(obj) not in self._made_by_trusted:
            raise self._refusal(f"sets the state of {_described(obj)}")
        if id(type(obj)) in self._reviewed:
            self._checked(Gate._check_reviewed_state, obj, (state,), NONE)
        # Look it up on the class, since the stream controls the instance's attributes.
        if hasattr(type(obj), "__setstate__"):
            type(obj).__setstate__(obj, state)
        else:
            set_plain_state(obj, state)
        return obj

    def _check_reviewed_state(self, obj: Any, state: Any) -> None:
        """Keep a state from replacing the methods that a `__setstate__` in Python calls."""
        if isinstance(getattr(type(obj), "__setstate__", None), FunctionType | None):
            for attributes in state if type(state) is tuple else (state,):
                self.check_attributes(obj, {} if attributes is None else attributes)

    def filling(self, target: Any, usual: type) -> Any:
        rule = self._rule_for_changing(target)
        is_free = rule is None or type(target) in self._made_by_trusted
        if id(type(target)) in self._reviewed:
            is_free = isinstance(target, usual)
        if is_free or (rule is not None and rule.filled_as is usual):
            return target
        raise self._refusal(f"fills {_described(target)} as if it were a {usual.__name__}")

    def _rule_for_changing(self, obj: Any) -> Rule | None:
        """Return the rule of the nearest base that the stream named, or `None` if it is trusted."""
        if id(obj) in self.foreign:
            raise self._refusal(f"changes {_described(obj)}, which it did not make")
        for base in type(obj).__mro__:
            if id(base) in self._rules:
                return self._rules[id(base)]
            if id(base) in self._trusted:
                return None
        return VALUE

    def _refusal(self, action: str) -> Exception:
        return UntrustedError(f"{self._label} {printable(action)}; only trust=True allows that")

    # The rules' checks call these.

    def trusts(self, obj: object) -> bool:
        return id(obj) in self._trusted and id(obj) not in self._rules

    def may_call(self, obj: Any) -> bool:
        """Whether a function or a constructor may run with the stream's arguments."""
        return self.trusts(obj) and (id(obj) not in self._reviewed or wildcards.is_constructed(obj))

    def has_found_trusted(self) -> bool:
        return bool(self._trusted)

    def seal(self, obj: _T) -> _T:
        """Keep the stream from changing `obj`."""
        if id(obj) not in self.foreign:
            self.foreign.add(id(obj))
            self._kept.append(obj)
        return obj

    def watch(self, container: _T) -> _T:
        """Record a container that Python frees by unguarded recursion, for `check_chains`."""
        self._fragile.append(container)
        return container

    def check_made(self, obj: object) -> None:
        expect(id(obj) not in self.foreign, "an object that the load did not make")

    def check_state(self, obj: object, attributes: dict[str, Any]) -> None:
        """Refuse attributes that the stream could not have set as the state of `obj`."""
        rule = self._rule_for_changing(obj)
        if rule is not None and type(obj) not in self._made_by_trusted:
            expect(rule is standard.NAMESPACE, f"a {name_of(obj)}")
            self.check_attributes(obj, attributes)

    def check_attributes(self, obj: object, attributes: Any) -> None:
        """Refuse attributes that libraries would act on: `__array_interface__`, or a method."""
        self.check_made(obj)
        expect(type(attributes) is dict, "a state that is not a dict")
        self.budget.spend(len(attributes))
        for name, value in attributes.items():
            expect(type(name) is str, "an attribute that has no name")
            is_special = name.startswith("__") and name.endswith("__")
            hides_method = callable(value) and callable(getattr(type(obj), name, None))
            expect(not is_special and not hides_method, f"the attribute {name[:80]!r}")


def _is_plain_class(cls: Any) -> bool:
    is_blank = getattr(cls, "__new__", None) is object.__new__
    return is_blank and isinstance(cls, type) and not hasattr(cls, "__setstate__")


def _described(obj: Any) -> str:
    return name_of(obj) if isinstance(obj, NAMED) else f"a {name_of(obj)}"
