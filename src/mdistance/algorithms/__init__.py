"""Rating predictors. Each has a package: `__init__.py` has its settings and formula, and its kernels lie beside it.

An entry in `ALGORITHMS` gives a predictor the command line, sweeps, saving, serving and the contract tests.
`mdistance --help` imports the settings classes, so they import their engines, NumPy and Numba lazily.
"""

from collections.abc import Iterable

from mdistance.algorithms.base import Algorithm
from mdistance.algorithms.baseline import Baseline
from mdistance.algorithms.fused import Fused
from mdistance.algorithms.knn import CKNN, KNN
from mdistance.algorithms.mbr import MBR
from mdistance.algorithms.mf import MF
from mdistance.algorithms.plugin import RatingPredictor
from mdistance.algorithms.plugin.queries import RatingQueries
from mdistance.algorithms.slope_one import SlopeOne
from mdistance.algorithms.stack import Stack
from mdistance.errors import SettingError
from mdistance.utils.settings import Registry

__all__ = [
    "ALGORITHMS",
    "CKNN",
    "KNN",
    "MBR",
    "MF",
    "Algorithm",
    "Baseline",
    "Fused",
    "RatingPredictor",
    "RatingQueries",
    "SlopeOne",
    "Stack",
]

ALGORITHMS = Registry(Algorithm, "model", "md.MBR()", [Baseline, MBR, KNN, CKNN, SlopeOne, Fused, MF, Stack])
COMPARED_BY_DEFAULT = ("baseline", "mbr", "knn", "cknn", "fused")
DEFAULT_ALGORITHM = "fused"

AlgorithmSelection = Iterable[Algorithm | str] | Algorithm | str | None
"""One or more algorithms, as instances or names. None selects `COMPARED_BY_DEFAULT`."""


def resolve_algorithms(algorithms: AlgorithmSelection) -> list[Algorithm]:
    """Return a non-empty list of instances. A name gets its algorithm's default settings."""
    if algorithms is None:
        algorithms = COMPARED_BY_DEFAULT
    if isinstance(algorithms, str) or not isinstance(algorithms, Iterable):
        algorithms = [algorithms]
    resolved = [ALGORITHMS.resolve_settings(algorithm) for algorithm in algorithms]
    if not resolved:
        raise SettingError(f"No model was given. Choose from {', '.join(ALGORITHMS)}.")
    return resolved
