"""Choose MBR's radius on a data lake's ratings: spark-submit examples/spark_job.py RATINGS.parquet"""

import sys

from pyspark.sql import SparkSession

import mdistance as md
from mdistance import spark

if __name__ == "__main__":
    ratings = SparkSession.builder.appName("mdistance").getOrCreate().read.parquet(sys.argv[1])
    print(spark.evaluate(ratings, md.sweep("mbr", radius=[0.2, 0.3, 0.4, 0.5])).select("radius", "mae", "rmse"))
