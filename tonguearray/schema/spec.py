"""How a kind of dataset is declared."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Variable:
    """One variable of a kind.

    ``dtype`` is a NumPy name, ``"text"``, or ``"float"`` for data kept as float32 or float64 as it comes.
    A shard holds a run of chunks along ``run``, and one task writes it.
    """

    dims: tuple[str, ...]
    dtype: str
    doc: str
    units: str = ""
    required: bool = True
    coordinate: bool = False
    run: str = "frame"


@dataclass(frozen=True)
class Kind:
    """What a dataset with this ``kind`` attribute holds. It may hold more, such as a cohort's covariates."""

    doc: str
    variables: Mapping[str, Variable]


def index(dim: str, doc: str, dtype: str = "int64", *, required: bool = True) -> dict[str, Variable]:
    """Declare the coordinate that labels a dimension. Its values are unique."""
    return {dim: Variable((dim,), dtype, doc, required=required, coordinate=True)}


optional = partial(Variable, required=False)

FRAMES = ("subject", "frame")
VOLUME = ("z", "y", "x")
MATRIX = ("row", "column")
SUBJECT = index("subject", "Name of the subject", "text")
VOXELS = index("z", "Voxel index") | index("y", "Voxel index") | index("x", "Voxel index")
