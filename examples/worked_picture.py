"""Draw the picture in docs/how-it-works.md: python examples/worked_picture.py docs/worked.svg"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

import mdistance as md

TARGET = "E"
RADIUS = 0.6
CLUSTERS = 4

if __name__ == "__main__":
    ratings = md.read_ratings(Path(__file__).with_name("worked.csv"), layout="user-rows")
    means = dict(md.cluster(ratings, CLUSTERS).select("item", "mean").rows())
    figure = Figure(figsize=(7, 2), layout="constrained")
    axes = figure.add_subplot(xlim=(0.98, 5.02), ylim=(0, 1), yticks=[], xlabel="Mean rating")
    axes.spines[["left", "right", "top"]].set_visible(False)
    axes.axvspan(means[TARGET] - RADIUS, means[TARGET] + RADIUS, 0.14, 0.72, color="#CFE6F5")
    axes.text(
        means[TARGET] - RADIUS + 0.03,
        0.6,
        f"MBR: within {RADIUS} of {TARGET}",
        color="#00507D",
        backgroundcolor="#CFE6F5",
        size=9,
    )
    axes.vlines(range(1, 6), 0, 1, color="#D55E00", linestyle="--", linewidth=1, zorder=1.5)
    for cluster in range(CLUSTERS):
        axes.text(1.5 + cluster, 0.87, f"cluster {cluster}", color="#A84A00", ha="center")
    for item, mean in means.items():
        height, fill = (0.22, "white") if item == TARGET else (0.42, "black")
        axes.plot(mean, height, "o", color="black", markerfacecolor=fill)
        axes.text(mean - 0.05, height, item, ha="right", va="center")
    figure.savefig(sys.argv[1], metadata={"Date": None, "Creator": None})
