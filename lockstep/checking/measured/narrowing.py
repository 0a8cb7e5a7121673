"""The format that a port is judged in, and what it keeps in a narrower one."""

from dataclasses import dataclass, replace

from lockstep.checking import causes
from lockstep.checking.measured.reference import Reference
from lockstep.checking.precision import computed_in, formats_held
from lockstep.findings import Diagnosis
from lockstep.recording.formats import DTYPES, FLOAT32, FLOAT64, Format
from lockstep.recording.parts import whole_name
from lockstep.recording.values import Recording


def judged_format(reference: Recording, port: Recording, dtype: str | None) -> Format:
    """The reference's, or the narrower one that the port is allowed.

    As for logistic regression, a float32 port is judged as one unless --dtype says otherwise.
    """
    own, allowed = computed_in(reference), DTYPES.get(dtype or "", FLOAT32)
    ports = computed_in(port) if len(port) else own
    # A kernel may round out of sight, so a float32 port that is said to be narrower is believed.
    is_narrower = ports.bits < own.bits or (ports.bits <= FLOAT32.bits and allowed != FLOAT32)
    return allowed if is_narrower and allowed.bits < own.bits else own


@dataclass(frozen=True)
class Narrowing:
    """A port that is narrower than its reference."""

    format: Format
    quantity: str
    """The first tensor that is held in it, or `loss` if only the arithmetic uses it."""
    is_allowed: bool
    is_certain: bool
    """Whether it is wrong whatever the steps show. A stray cast may leave them as they are."""

    @classmethod
    def find(
        cls, reference: Reference, port: Recording, judged: Format, dtype: str | None
    ) -> "Narrowing | None":
        if not len(port):
            return None
        allowed = DTYPES.get(dtype or "", FLOAT32)
        if held := _held_narrower(reference, port, FLOAT64 if dtype == "float64" else FLOAT32):
            is_allowed = allowed.bits <= held[1].bits
            return cls(held[1], held[0], is_allowed, not is_allowed)
        if (own := computed_in(port)).bits < judged.bits:
            return cls(own, "loss", is_allowed=False, is_certain=judged.bits < FLOAT32.bits)
        return None

    @property
    def diagnosis(self) -> Diagnosis:
        where = "in the arithmetic" if self.quantity == "loss" else f"for {self.quantity}"
        found = causes.against_reference("lower-precision", f"{self.format.name}, {where}")
        if self.is_allowed:
            return found
        option = f"--dtype {self.format.name.lower()}"
        return replace(found, fix=f"{found.fix} If it is meant to be narrower, give {option}.")


def _held_narrower(
    reference: Reference, port: Recording, widest: Format
) -> tuple[str, Format] | None:
    """The first tensor that changes in a narrower format than the reference's, with that."""
    plain, moving = reference.plain, reference.moving
    formats = (formats_held(run, reference.start) for run in (plain, port))
    for name, true, own in zip(plain.shapes, *formats, strict=True):
        wanted = min(true.bits, widest.bits, reference.format.bits)
        if whole_name(name) in moving and own.bits < wanted:
            return name, own
    return None
