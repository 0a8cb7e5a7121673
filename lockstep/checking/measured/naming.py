"""Which causes of a mismatch are confirmed, from all that can show one."""

from collections.abc import Iterator

from lockstep.checking.causes import against_reference, both_sides
from lockstep.checking.measured import in_passes, lengths, modes
from lockstep.checking.measured.gates import Gated
from lockstep.checking.measured.mistakes import in_first_steps
from lockstep.checking.measured.optimizers.differences import differences
from lockstep.checking.measured.optimizers.sides import identify_both
from lockstep.checking.measured.randomness import other_rates
from lockstep.checking.measured.statistics import in_statistics
from lockstep.checking.measured.suspect import Suspect
from lockstep.checking.measured.whereabouts import Whereabouts
from lockstep.findings import Diagnosis
from lockstep.recording.formats import FLOAT32
from lockstep.recording.values import LOOPS_NORM
from lockstep.running.subjects import Generator, Subject

ALSO_EXPLAINS = {"eval-mode": "dropout-rate", "sum-not-mean": "loss-scale"}
"""The second is then only how the first looks."""
IN_THE_OPTIMIZER = {"learning-rate", "decay-strength", "stale-gradient"}
"""The first steps alone can take another of the optimizer's mistakes for one of these."""


def causes_of(gated: Gated, port: Subject | None, where: Whereabouts | None) -> list[Diagnosis]:
    """Each is named once, by the first test that confirms it."""
    examination = gated.deciding
    dropout = other_rates(examination.base, examination.port)
    found = [
        *_of_logic(gated, port, where, has_other_dropout=bool(dropout)),
        *filter(None, [dropout]),
        *_of_precision(gated),
    ]
    if not found and examination.finding.fault_in == "logging":
        return [against_reference("loss-logging")]
    ids = [own.id for own in found]
    appearances = _only_appearances(ids, gated)
    return [found[ids.index(id)] for id in dict.fromkeys(ids) if id not in appearances]


def _of_logic(
    gated: Gated, port: Subject | None, where: Whereabouts | None, has_other_dropout: bool
) -> list[Diagnosis]:
    """As written, a narrower port would pass for almost any other mistake."""
    if not gated.shows_logic or (gated.narrowing and not gated.deciding.reference.is_widened):
        return []
    early = [] if has_other_dropout else list(_in_first_steps(gated, port))
    if not where or where.inquired.format.bits < FLOAT32.bits:
        return early
    if replayed := list(_in_the_update(where)):
        early = [own for own in early if own.id not in IN_THE_OPTIMIZER]
    statistics = in_statistics(where.inquired, not where.layers_may_differ)
    return [*early, *_in_the_passes(where), *replayed, *statistics]


def _of_precision(gated: Gated) -> list[Diagnosis]:
    """A format that --dtype allows is to blame only if the port fails as it is written."""
    narrowing = gated.narrowing
    if not narrowing or (narrowing.is_allowed and gated.gates["precision"].outcome != "failed"):
        return []
    return [narrowing.diagnosis]


def _only_appearances(ids: list[str], gated: Gated) -> set[str]:
    """The causes that are only how another of these looks."""
    appearances = {ALSO_EXPLAINS[id] for id in ids if id in ALSO_EXPLAINS}
    if "schedule" in ids and _stands_still(gated):  # its rate is zero, or else it is frozen
        rates = [own.get("learning_rate", 0) for step in gated.port.optimizers[1:] for own in step]
        appearances.add("schedule" if any(rates) else "frozen-parameter")
    return appearances


def _stands_still(gated: Gated) -> bool:
    """Whether the port moves none of its parameters after the first step."""
    port = gated.deciding.port
    is_parameter = [False, *(tensor.kind == "parameter" for tensor in port.tensors)]
    return not lengths.moves(port, {}).whole[1:, is_parameter].any()


def _in_first_steps(gated: Gated, port: Subject | None) -> Iterator[Diagnosis]:
    own = gated.deciding
    if own.comparison and own.port.head and own.finding.tensors:
        generator = port if isinstance(port, Generator) else None
        yield from in_first_steps(Suspect(own.port, generator, own.reference, own.comparison))


def at_the_place(where: Whereabouts) -> Iterator[Diagnosis]:
    """The causes that the place in a pass itself shows."""
    if where.search and where.parting:
        yield from in_passes.at_the_parting(where.inquired, where.search, where.parting)
    if where.broadcasting:
        yield against_reference("broadcast")
    own, true = where.meddling or (None, None)
    if (operation := own or true) and operation.name.startswith("clip_grad"):
        said = "does not", "clips between its micro-batches"
        yield against_reference("gradient-clipping", both_sides(*(said if own else reversed(said))))


def _in_the_passes(where: Whereabouts) -> Iterator[Diagnosis]:
    yield from at_the_place(where)
    if where.loss_is_wrong:
        yield from in_passes.scaled_loss(where.inquired)
        yield from in_passes.other_reduction(where.inquired)
        yield from modes.in_all_layers(where.inquired)


def _in_the_update(where: Whereabouts) -> Iterator[Diagnosis]:
    inquired, gradients = where.inquired, where.gradients
    port, reference = inquired.seen
    if gradients.is_kept_by(port):
        yield against_reference("stale-gradient", both_sides("clears them", "keeps them"))
    elif gradients.is_kept_by(reference):
        yield against_reference("stale-gradient", both_sides("keeps them", "clears them"))
    if side := gradients.unclipped_side():
        finds_none = side.settings[inquired.row][0].get(LOOPS_NORM) == 0
        how = "finds no gradient to clip" if finds_none else "to no effect"
        said = ["clips its gradient", f"calls for clipping, but {how}"]
        detail = both_sides(*(said if side is port else reversed(said)))
        yield against_reference("gradient-clipping", f"at step {inquired.step}, {detail}")
    groups = [gradients.clipped_groups(side) for side in (reference, port)]
    if min(groups) == 1 < max(groups):
        ways = ("clips groups apart" if n > 1 else "clips all together" for n in groups)
        yield against_reference("gradient-clipping", both_sides(*ways))
    # Another side's gradients are its own only as long as the passes agree.
    equal_steps = inquired.row if where.loss_is_wrong or where.parting else inquired.equal_steps
    # A change that no adapter saw, such as an update that is thrown away, would pass for a rate.
    is_all_seen = not (inquired.port.changed_after or inquired.reference.changed_after)
    if is_all_seen and (optimizers := identify_both(port, reference, equal_steps)):
        names = [tensor.name for tensor in inquired.tensors]
        yield from differences(*optimizers, names, gradients.penalties)
