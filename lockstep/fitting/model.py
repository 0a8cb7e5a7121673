"""A fitted model, and its file. Any backend can predict from it."""

from dataclasses import asdict, dataclass
from typing import Any, cast

import numpy as np

from impl_numpy import model as arithmetic
from lockstep.storage.files import PathLike, read_stored, write_stored
from lockstep.tables.coded import Features
from lockstep.tables.dataset import Column, Encoding
from lockstep_spec import Array

KIND, VERSION = "lockstep-model", 1


@dataclass(frozen=True, eq=False)
class Model:
    encoding: Encoding
    parameters: Array
    """The coefficients in the file's units, and then the intercept."""

    def save(self, path: PathLike, about: dict[str, Any]) -> None:
        """`about` tells a reader how the model was made. Predicting does not use it."""
        *weights, intercept = self.parameters.tolist()
        content = {
            "intercept": intercept,
            "coefficients": dict(zip(self.encoding.features, weights, strict=True)),
            "encoding": asdict(self.encoding),
            "about": about,
        }
        write_stored(path, KIND, VERSION, content)

    @classmethod
    def load(cls, path: PathLike) -> "Model":
        with read_stored(path, KIND, VERSION) as content:
            encoding = _encoding(**content["encoding"])
            coefficients = [content["coefficients"][name] for name in encoding.features]
            parameters = np.array([*coefficients, content["intercept"]], float)
            if not coefficients or len(coefficients) != len(content["coefficients"]):
                raise ValueError("its coefficients are not those of its columns")
            if not np.isfinite(parameters).all():
                raise ValueError("a coefficient is not a finite number")
            return cls(encoding, parameters)


def logits_of(features: Features, parameters: Array) -> Array:
    """NumPy's, for the weights and then the bias. It only multiplies the features."""
    return arithmetic.logits(cast(Array, features), parameters[:-1], parameters[-1])


def _encoding(
    columns: list[Any], target: str, negative: str, positive: str, unnamed_columns: int | None
) -> Encoding:
    """With every value cast, since people edit JSON."""
    own = [Column(str(c["name"]), c["levels"] and list(map(str, c["levels"]))) for c in columns]
    width = unnamed_columns and int(unnamed_columns)
    return Encoding(own, str(target), str(negative), str(positive), width)
