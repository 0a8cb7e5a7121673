"""How a run computed, as the keys of a stored file: its narrowest format and its randomness."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from lockstep.recording.formats import DTYPES
from lockstep.recording.values import Draw, Mask, Recording


def arithmetic_of(run: Recording) -> dict[str, Any]:
    return {
        "narrowest": run.narrowest and run.narrowest.name,
        "masks": list(map(asdict, run.masks)),
        "masks_repeat_at": run.masks_repeat_at,
        "draws": list(map(asdict, run.draws)),
    }


def arithmetic_from(content: Mapping[str, Any]) -> dict[str, Any]:
    """The same as fields of a `Recording`."""
    return {
        "narrowest": content["narrowest"] and DTYPES[content["narrowest"]],
        "masks": [Mask(**mask) for mask in content["masks"]],
        "masks_repeat_at": content["masks_repeat_at"],
        "draws": [Draw(**draw) for draw in content["draws"]],
    }
