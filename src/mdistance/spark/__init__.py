"""mdistance on a Spark DataFrame, with the local results. Spark partitions the data, and the local kernels compute.

Spark implements the protocols of the layers below it: `Partitions`, `PartitionedDataset` and `PartitionedInteractions`
to fit rankers, `RatingSource` to rank by prediction, and `RankingEvaluator` to evaluate lists.

A function that is sent to the executors is pickled with everything that it refers to. It must not refer to a DataFrame,
so methods copy the attributes that it needs into local variables and do not let it capture `self`.
"""

from mdistance.errors import require_extra

require_extra("spark", "pyspark", "pyarrow", "pandas")

from mdistance.spark.api import cluster, evaluate, fit, leave_one_out, predict, recommend, similar  # noqa: E402

__all__ = ["cluster", "evaluate", "fit", "leave_one_out", "predict", "recommend", "similar"]
