"""The ALS of `implicit` beside our rankers, as a LaTeX table and a report.

python examples/against_implicit.py orders.csv            any log or ratings, under the usual protocol
python examples/against_implicit.py train.txt test.txt    a published split in LightGCN's layout, such as Gowalla's
"""

import sys
from pathlib import Path

from implicit.als import AlternatingLeastSquares
from threadpoolctl import threadpool_limits

import mdistance as md
from mdistance import peers

if len(sys.argv) == 2:
    train, test = md.read_ratings(sys.argv[1]), None
elif len(sys.argv) == 3:
    train, test = (md.read_ratings(path, layout="lists") for path in sys.argv[1:])
else:
    sys.exit(__doc__)

threadpool_limits(1, "blas")  # As implicit asks.
als = peers.implicit(AlternatingLeastSquares(factors=128, regularization=50, alpha=20, random_state=0), "ALS")
study = md.compare(train, ["relevance", "ridge", "rp3beta", "popularity", als], test=test, top=[10, 20], reference=als)

print(study.to_markdown())
Path("lists.tex").write_text(study.to_latex(), "utf-8")
md.report(study, path="lists.html")
print("Wrote lists.tex and lists.html.")
