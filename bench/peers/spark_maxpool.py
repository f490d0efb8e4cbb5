"""Max pooling of a full matrix in Spark SQL. Arguments: CELLS WINDOW STRIDE OUTPUT"""

import sys

from pyspark.sql import DataFrame, functions
from spark_session import local_spark

source, window, stride, output = sys.argv[1:]
window, stride = int(window), int(stride)


def pool(cells: DataFrame, axis: str) -> DataFrame:
    """A maximum is separable, and one axis at a time makes fewer pairs than both at once."""
    first, last = f"({axis} + {stride - window}) div {stride}", f"{axis} div {stride}"
    return (
        cells.withColumn(axis, functions.expr(f"explode(sequence({first}, {last}))"))
        .groupBy("row", "col")
        .agg(functions.max("value").alias("value"), functions.count("*").alias("cells"))
        .where(f"cells = {window} AND {axis} >= 0")
        .drop("cells")
    )


with local_spark() as spark:
    cells = spark.read.csv(source, schema="row INT, col INT, value INT")
    pool(pool(cells, "col"), "row").write.csv(output)
