"""Time LensKit's ItemKNN on DIRECTORY/train.parquet and test.parquet, and print the figures as JSON."""

import json
import sys
import time
from pathlib import Path

import pandas as pd
from lenskit import batch, recommend
from lenskit.data import ItemListCollection, from_interactions_df
from lenskit.knn import ItemKNNScorer
from lenskit.pipeline import topn_pipeline

if __name__ == "__main__":
    train, test = (
        pd.read_parquet(Path(sys.argv[1], f"{name}.parquet")).rename(columns={"user": "user_id", "item": "item_id"})
        for name in ("train", "test")
    )
    data = from_interactions_df(train)
    queries = ItemListCollection.from_df(test, "user_id")
    seconds = []
    for _ in range(2):
        start_time = time.perf_counter()
        pipeline = topn_pipeline(ItemKNNScorer(), predicts_ratings=True)
        pipeline.train(data)
        predicted = batch.predict(pipeline, queries)
        seconds.append(time.perf_counter() - start_time)
    frame = predicted.to_df()
    errors = frame["score"].clip(train["rating"].min(), train["rating"].max()) - frame["rating"]
    users = train["user_id"].drop_duplicates().sample(100, random_state=0)
    start_time = time.perf_counter()
    for user in users:
        recommend(pipeline, user, 10)
    one_list = (time.perf_counter() - start_time) / len(users)
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    print(
        json.dumps(
            {
                "fit_and_predict": min(seconds),
                "one_list": one_list,
                "peak": peak,
                "rmse": float((errors**2).mean() ** 0.5),
            }
        )
    )
