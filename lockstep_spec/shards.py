"""Which rows belong to which worker. Each owns one contiguous range, which may be empty."""

from collections.abc import Iterable
from itertools import accumulate, pairwise

from lockstep_spec.problem import Problem
from lockstep_spec.recipe import Rows


def split(n_rows: int, workers: int) -> list[slice]:
    """Ranges that differ by at most one row, the longer ones first."""
    size, extra = divmod(n_rows, workers)
    return ranges(size + (worker < extra) for worker in range(workers))


def ranges(sizes: Iterable[int]) -> list[slice]:
    """The ranges of shards with these sizes, laid end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(map(int, sizes), initial=0))]


def owned(rows: Rows, shard: slice) -> Rows:
    """The part of a batch that lies in a shard, counted from the shard's first row."""
    if isinstance(rows, slice):
        ends = (min(max(end, shard.start), shard.stop) for end in (rows.start, rows.stop))
        return slice(*(end - shard.start for end in ends))
    return rows[(shard.start <= rows) & (rows < shard.stop)] - shard.start


def subset(problem: Problem, rows: Rows) -> Problem:
    """The same problem on some of its rows."""
    return Problem(problem.features[rows], problem.labels[rows], problem.start)
