"""Max pooling of a full matrix in Spark SQL. Arguments: CELLS WINDOW STRIDE OUTPUT"""

import sys

from spark_session import local_spark

source, window, stride, output = sys.argv[1:]
window, stride = int(window), int(stride)


def windows_holding(index: str) -> str:
    return f"explode(sequence(({index} + {stride - window}) div {stride}, {index} div {stride}))"


# Both axes at once: in Spark, a second shuffle costs more than the pairs that it would save.
with local_spark() as spark:
    spark.read.csv(source, schema="i INT, j INT, v INT").createTempView("cells")
    spark.sql(
        f"""
        SELECT row, col, max(v) FROM cells
        LATERAL VIEW {windows_holding("i")} AS row
        LATERAL VIEW {windows_holding("j")} AS col
        GROUP BY row, col HAVING count(*) = {window * window}
        """
    ).write.csv(output)
