import os
import shutil
import sys

import pytest


@pytest.fixture(scope="session")
def java():
    if not shutil.which("java"):
        pytest.skip("install Java 17 to run the Spark tests")


@pytest.fixture(scope="module")
def session(java):
    """A cluster of two executor processes on loopback, which retries a failed task."""
    import pyspark
    from pyspark.sql import SparkSession

    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1", SPARK_HOME=pyspark.__path__[0])
    settings = {
        "spark.ui.enabled": False,
        "spark.driver.host": "127.0.0.1",
        "spark.sql.shuffle.partitions": 3,
        "spark.ui.showConsoleProgress": False,
        "spark.log.level": "OFF",
    }
    spark_session = SparkSession.builder.master("local-cluster[2,1,1024]").config(map=settings).getOrCreate()
    yield spark_session
    spark_session.stop()
