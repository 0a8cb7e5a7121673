"""Masks that code draws by hand, for its own dropout or stochastic depth.

Like a library's, each is replaced by the mask that keeps everything. What the code then does with
it, such as to divide by the share that is kept, stays as it is. Any other use gets real numbers.
"""

import operator
import re
from collections.abc import Callable
from functools import cached_property, partialmethod
from typing import Any

from lockstep.recording.arithmetic.ledger import Counting, Ledger
from lockstep.recording.callers import Caller

DROPS = re.compile(r"drop(?!_last)|keep(?!dim)|surviv|stochastic_?depth", re.IGNORECASE)
KEEPS = re.compile(r"keep(?!dim)|surviv|\b1(\.0?)? *-", re.IGNORECASE)
RARE = 0.3
"""No layer keeps this little. So what is this seldom true marks the elements to drop."""
OPERATORS = "add", "sub", "mul", "truediv", "pow"


def dropping_caller(ledger: Ledger) -> Caller | None:
    """The caller, if its name or its line says that it drops things, and masks are replaced."""
    if ledger.draws_masks:
        return None
    caller = Caller.find()
    return caller if DROPS.search(f"{caller.name} {caller.line}") else None


def fixed_outcome(
    ledger: Ledger,
    function: str,
    caller: Caller,
    chance: Any,
    shape: Any,
    true_keeps: bool,
    counting: Counting | None = None,
) -> bool | None:
    """What a mask that is true by this chance is to be everywhere. None if that is not clear."""
    if (chance := _number(chance)) is None or not 0 <= chance <= 1:
        return None
    outcome = true_keeps or chance > 0.5
    if not outcome and chance > RARE:
        return None
    rate, shape = 1 - chance if outcome else chance, list(shape)
    ledger.note_mask(
        function, rate, is_shared=caller.would_spread(shape), by_hand=True, counting=counting
    )
    return outcome


def bernoulli_outcome(
    ledger: Ledger, function: str, chance: Any, shape: Any, counting: Counting | None = None
) -> bool | None:
    caller = dropping_caller(ledger)
    if caller is None:
        return None
    true_keeps = bool(KEEPS.search(caller.line))
    return fixed_outcome(ledger, function, caller, chance, shape, true_keeps, counting)


class Uniform:
    """Stands for numbers between 0 and 1, until it is known whether a mask is made of them."""

    __array_priority__ = 1000  # so that a NumPy number on the left leaves the operator to this

    def __init__(
        self, ledger: Ledger, function: str, caller: Caller, zeros: Any, draw: Callable[[], Any]
    ) -> None:
        self._ledger, self._function, self._caller = ledger, function, caller
        self._zeros, self._draw = zeros, draw

    @cached_property
    def drawn(self) -> Any:
        return self._draw()

    def _outcome(self, chance: float | None, true_keeps: bool) -> bool | None:
        if chance is None or "drawn" in vars(self):
            return None
        # An even chance is no hint, and a rare one outweighs any.
        keeps = true_keeps and chance > RARE
        return fixed_outcome(
            self._ledger, self._function, self._caller, chance, self._zeros.shape, keeps
        )

    def _compare(self, name: str, other: Any) -> Any:
        is_above, bound = name in ("gt", "ge"), _number(other)
        chance = 1 - bound if is_above and bound is not None else bound
        outcome = self._outcome(chance, is_above or bool(KEEPS.search(self._caller.line)))
        if outcome is None:
            return getattr(operator, name)(self.drawn, other)
        return self._zeros < 1 if outcome else self._zeros > 1

    def _apply(self, name: str, is_on_the_right: bool, other: Any) -> Any:
        """floor(share + u) is the other way to write u < share."""
        is_floored = name == "add" and "floor" in self._caller.next_lines
        if is_floored and (outcome := self._outcome(_number(other), True)) is not None:
            return self._zeros + float(outcome)
        operands = (other, self.drawn) if is_on_the_right else (self.drawn, other)
        return getattr(operator, name)(*operands)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._zeros if name in ("shape", "dtype") else self.drawn, name)

    def __getitem__(self, index: Any) -> Any:
        return self.drawn[index]

    def __neg__(self) -> Any:
        return -self.drawn

    def __float__(self) -> float:
        return float(self.drawn)

    def __array__(self, *arguments: Any, **named: Any) -> Any:
        return self.drawn.__array__(*arguments, **named)

    def __jax_array__(self) -> Any:
        return self.drawn

    def __tf_tensor__(self, *arguments: Any, **named: Any) -> Any:
        return self.drawn

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return function(*with_real_numbers(args), **with_real_numbers(kwargs or {}))


def with_real_numbers(value: Any) -> Any:
    """A call's arguments, with every stand-in drawn."""
    if type(value) in (list, tuple):
        return type(value)(map(with_real_numbers, value))
    if type(value) is dict:
        return {name: with_real_numbers(own) for name, own in value.items()}
    return value.drawn if isinstance(value, Uniform) else value


for _name in "lt", "le", "gt", "ge":
    setattr(Uniform, f"__{_name}__", partialmethod(Uniform._compare, _name))
for _name in OPERATORS:
    setattr(Uniform, f"__{_name}__", partialmethod(Uniform._apply, _name, False))
    setattr(Uniform, f"__r{_name}__", partialmethod(Uniform._apply, _name, True))


def _number(value: Any) -> float | None:
    """None for several numbers, and for one that compiled code knows only when it runs."""
    try:
        return float(value)
    except (TypeError, ValueError, RuntimeError):
        return None
