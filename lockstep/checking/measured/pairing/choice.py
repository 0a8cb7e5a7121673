"""Choosing among pairings by their first gradients, and keeping a guess from blaming the port."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lockstep.checking.comparison import Comparison, Stray
from lockstep.checking.judge import names_of
from lockstep.checking.measured.examination import Examination
from lockstep.checking.measured.pairing.proposals import Proposal, proposals
from lockstep.checking.power import Power
from lockstep.findings import Divergence, Finding, Inconclusive, Mismatch
from lockstep.recording.links import Pairing
from lockstep.recording.parts import whole_name
from lockstep.recording.plan import Plan
from lockstep.recording.values import Recording
from lockstep.results import Paired, StartSpread
from lockstep_spec import Array

SURVEY = Plan(1, head=1, survey=True, compiles=False)
ALIKE = 0.95
"""The cosine that confirms a pair. A query that is taken for a key was seen to reach 0.85."""
SAME = 0.9999
"""With this, no other reading can be better."""
ONLY_ROUNDING = 1e-4
"""Of the median gradient, per element. Smaller ones have no direction to compare."""
OTHER_CONSTANT = "a constant that the sides give other values"
LOAD_EQUAL_WEIGHTS = (
    "To be sure, have both sides load the same starting weights, such as from one .npz file. They "
    "are then paired by value, whatever their names and layouts."
)

Gradients = Mapping[str, Array]
Trial = Callable[[Proposal], tuple[Gradients, Gradients]]
"""Both sides' first gradients from one start, in the reference's layout."""


@dataclass(frozen=True, eq=False)
class Choice:
    proposal: Proposal
    cosines: dict[str, float]
    """Of the guessed tensors' first gradients, where both sides have one."""
    trains_as_many: bool = True
    """False if more of those get a gradient on one side, which no other pairing could change."""

    @property
    def pairing(self) -> Pairing:
        return self.proposal.pairing

    @property
    def is_confirmed(self) -> bool:
        return min(self.cosines.values(), default=0) >= ALIKE

    @property
    def is_exact(self) -> bool:
        return min(self.cosines.values(), default=0) >= SAME

    @property
    def unconfirmed(self) -> set[str]:
        """A tensor with no gradient, such as a running statistic, goes with its layer."""
        guessed = self.proposal.guessed
        layers = {guessed[name].use.layer for name in self.cosines}
        # One tensor is not enough: the biases of two branches that are added get one gradient.
        layers -= {guessed[name].use.layer for name, own in self.cosines.items() if own < ALIKE}
        return {name for name, tensor in guessed.items() if tensor.use.layer not in layers}

    def obstacle(self) -> Finding | None:
        """Where each side trains something that has no partner, there is nothing to run."""
        own, other = (
            [t for t in side if t.quantity.kind == "parameter"] for side in self.proposal.alone
        )
        if self.pairing.links and not (own and other):
            return None
        lists = (
            names_of(f"{t.name} {t.start.shape}" for t in side) or "nothing"
            for side in (own, other)
        )
        listed = "\n  only in the reference: {}\n  only in the port: {}".format(*lists)
        sizes = [sum(tensor.start.size for tensor in side) for side in (own, other)]
        if sizes[0] != sizes[1]:
            message = f"The sides have other parameters, of {sizes[0]:,} and {sizes[1]:,} values."
            return Finding(Mismatch(Divergence(1, (own or other)[0].name)), message + listed)
        return Finding(
            Inconclusive(), f"Some parameters could not be paired. {LOAD_EQUAL_WEIGHTS}{listed}"
        )

    def with_strays(self, comparison: Comparison, reference: Recording) -> Comparison:
        """A tensor that one side lacks is named. If training changes it, the sides differ."""
        unjudged, strays = dict(comparison.unjudged), []
        runs = zip(
            ("reference", "port"), (reference, comparison.port), self.proposal.alone, strict=True
        )
        for side, run, tensors in runs:
            for tensor in tensors:
                is_in_both = unjudged.get(tensor.name) == "only in the reference"
                unjudged[tensor.name] = OTHER_CONSTANT if is_in_both else f"only in the {side}"
                if tensor.name in run.strays and tensor.quantity.kind != "counter":
                    strays.append(Stray(run.strays[tensor.name], tensor.name, side))
        return replace(comparison, unjudged=unjudged, strays=strays)

    def unless_a_guess(self, examination: Examination) -> Examination:
        """A mismatch that a wrong pairing could have made is inconclusive."""
        finding = examination.finding
        if not (doubted := self._doubted(examination)):
            return examination
        worst_first = sorted(doubted, key=lambda name: (self.cosines.get(name, 1), name))
        message = (
            f"The sides differ at step {finding.agree_through_step + 1}. That may be a fault, or "
            f"other batches, or a wrong pairing: {names_of(worst_first)} could only be paired by "
            f"order of use, and the gradients do not confirm that. {LOAD_EQUAL_WEIGHTS}"
        )
        doubt = Finding(Inconclusive(), message, judged_as=finding.judged_as)
        return replace(examination, finding=doubt)

    def _doubted(self, examination: Examination) -> set[str]:
        """The guesses that could explain the mismatch. One that has agreed in a step cannot."""
        finding, comparison = examination.finding, examination.comparison
        row = finding.agree_through_step
        if finding.verdict != "mismatch" or comparison is None or row >= len(comparison):
            return set()
        if not self.trains_as_many:
            return set()
        seen = zip(comparison.tensors, Power.of([comparison]).seen[:row].T, strict=True)
        agreed = {whole_name(tensor.name) for tensor, steps in seen if steps.any()}
        guessed = {k: tensor for k, tensor in self.proposal.guessed.items() if k not in agreed}
        is_sure = self.is_confirmed or self.proposal.is_only_choice
        if not is_sure and guessed.keys() & self.proposal.starts_apart:
            return set(guessed)  # a start that went to the wrong layer changes everything
        # Otherwise the loss is right, and only those are wrong that were taken for each other.
        kinds = {
            k: (guessed[k].use.role, guessed[k].start.shape) for k in self.unconfirmed - agreed
        }
        counts = Counter(kinds.values())
        confusable = {name for name, kind in kinds.items() if counts[kind] > 1}
        wrong = {whole_name(tensor.name) for tensor in finding.tensors if tensor.wrong}
        return wrong if wrong <= confusable and comparison.shares[row, 0] <= 1 else set()

    def shown(self, reference: Recording, port: Recording, copied_into: str | None) -> Paired:
        starts = reference.opening.start, self.pairing.as_reference(port.opening.start)
        spreads = [
            StartSpread(
                name,
                *(float(measure(own[name])) for own in starts for measure in (np.mean, np.std)),
            )
            for name in self.proposal.starts_apart
            if name in starts[1]
        ]
        own, other = ([tensor.name for tensor in side] for side in self.proposal.alone)
        by_use = sorted(self.proposal.guessed)
        return Paired(
            self.pairing.sources, by_use, own, other, spreads, copied_into if spreads else None
        )


def choose(
    reference: Recording, port: Recording, trial: Trial | None = None, trusts_values: bool = True
) -> Choice:
    """From two surveys. `trial` is needed where the starts differ, and one side can be set."""
    tried: list[Choice] = []
    for proposal in proposals(reference, port, trusts_values):
        if not proposal.guessed or Choice(proposal, {}).obstacle():
            return next(iter(tried), Choice(proposal, {}))
        gradients = (
            reference.opening.gradients,
            proposal.pairing.as_reference(port.opening.gradients),
        )
        own, other = trial(proposal) if trial and proposal.starts_apart else gradients
        counts = {len(side.keys() & proposal.guessed) for side in (own, other)}
        # JAX also takes the gradients of tensors that it does not train.
        trains_as_many = len(counts) == 1 or reference.opening.framework != port.opening.framework
        tried.append(Choice(proposal, _cosines(own, other, proposal.guessed), trains_as_many))
        if tried[-1].is_exact or not tried[-1].cosines:
            return tried[-1]
    return max(tried, key=lambda choice: np.mean(list(choice.cosines.values())))


def _cosines(own: Gradients, other: Gradients, names: Iterable[str]) -> dict[str, float]:
    """Their sizes, since a gradient of the wrong sign still shows whose it is."""

    def directions(gradients: Gradients) -> dict[str, Array]:
        lengths = {k: float(np.linalg.norm(v.astype(float))) for k, v in gradients.items()}
        sizes = {
            k: lengths[k] / v.size**0.5 for k, v in gradients.items() if 0 < lengths[k] < np.inf
        }
        least = ONLY_ROUNDING * np.median(list(sizes.values()) or [0])
        return {k: gradients[k].reshape(-1) / lengths[k] for k in names if sizes.get(k, 0) > least}

    first, second = directions(own), directions(other)
    return {name: abs(float(first[name] @ second[name])) for name in first.keys() & second.keys()}
