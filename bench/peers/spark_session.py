"""The Spark session of the Spark peers: local, on all cores, and closed to the network."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import SparkContext
from pyspark.sql import SparkSession


@contextmanager
def local_spark() -> Iterator[SparkSession]:
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    spark = (
        SparkSession.builder.master("local[*]")
        .config("spark.driver.bindAddress", "127.0.0.1")
        .config("spark.driver.host", "127.0.0.1")
        .config("spark.driver.memory", "4g")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    # The default of 200 partitions suits a cluster, and only slows one machine.
    spark.conf.set("spark.sql.shuffle.partitions", 4 * spark.sparkContext.defaultParallelism)
    jvm = SparkContext._gateway.proc
    try:
        yield spark
    finally:
        spark.stop()
        # The JVM's memory counts toward this process's peak only once it has been waited for.
        jvm.stdin.close()
        jvm.wait()
