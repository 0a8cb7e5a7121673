"""The mistake of passing values through a narrower format."""

from collections.abc import Iterator
from dataclasses import replace

from lockstep.checking.logistic.mistakes.forms import Form, fixed, mistake
from lockstep.recording.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, TF32, Format
from lockstep_spec import Recipe

FORWARD = {"features", "weights"}
OPERANDS = FORWARD | {"features again"}
SITES = [
    ("the features", {"features", "features again"}),
    ("the weights", {"weights"}),
    ("the parameters", {"weights", "bias"}),
    ("the logits", {"logits"}),
    ("the gradient", {"gradient"}),
    ("the products", FORWARD),
    ("the products", FORWARD | {"product"}),
    ("the products", OPERANDS),
    ("the products", OPERANDS | {"slopes"}),
    ("the products", OPERANDS | {"mean slopes"}),
    ("the products", OPERANDS | {"product"}),
    ("the products", OPERANDS | {"product", "slopes", "summed gradient"}),
    ("the products", OPERANDS | {"product", "mean slopes", "gradient"}),
    ("the products", OPERANDS | {"bias", "logits", "mean slopes", "gradient"}),  # autocast
]

# Hardware, and people who imitate it with a bit mask, may cut digits off without rounding.
FORMATS = [
    FLOAT32,
    FLOAT16,
    TF32,
    BFLOAT16,
    *(replace(f, truncates=True) for f in (TF32, BFLOAT16)),
]

SINGLE_SOMEWHERE = fixed(
    "float32", format=FLOAT32, loose=lambda used: bool((used > 1).any(axis=1).mean() > 0.5)
)
"""Rounding that is too coarse shows in most steps, wherever in them it happens."""


@mistake("lower-precision")
def lower_precision(recipe: Recipe, format: Format) -> Iterator[Form]:
    for narrow in (f for f in FORMATS if f.bits < format.bits):
        yield fixed(f"{narrow.name}, for the rate", rate=narrow.round)
        for what, sites in SITES:
            narrowing = dict.fromkeys(sites, narrow)
            yield fixed(f"{narrow.name}, for {what}", narrowing=narrowing)
    if format == FLOAT64:
        yield SINGLE_SOMEWHERE
