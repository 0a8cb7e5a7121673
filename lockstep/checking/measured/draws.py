"""The random numbers that one run drew and another did not."""

from lockstep.recording.values import Recording


def unshared_draws(run: Recording, other: Recording) -> dict[str, list[int]]:
    """Each call that made such a draw, with the steps at which it did."""
    shared = {draw.digest for draw in other.draws}
    steps: dict[str, list[int]] = {}
    for draw in run.draws:
        if draw.digest not in shared:
            steps.setdefault(draw.call, []).append(draw.step)
    return steps
