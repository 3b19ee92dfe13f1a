"""Surprise's SVD beside our models, as a LaTeX table and a report.

python examples/against_surprise.py ml-100k
"""

import sys
from pathlib import Path

from surprise import SVD

import mdistance as md
from mdistance import peers

if len(sys.argv) != 2:
    sys.exit(__doc__)

svd = peers.surprise(SVD(random_state=0))
study = md.compare(sys.argv[1], ["baseline", "mbr", "fused", "mf", "stack", svd], folds=5, reference=svd)

print(study.to_markdown())
Path("ratings.tex").write_text(study.to_latex(), "utf-8")
md.report(study, path="ratings.html")
print("Wrote ratings.tex and ratings.html.")
