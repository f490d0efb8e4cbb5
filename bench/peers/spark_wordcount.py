"""Word count in Spark SQL. Arguments: TEXT OUTPUT"""

import sys

from spark_session import local_spark

source, output = sys.argv[1:]

with local_spark() as spark:
    words = spark.read.text(source).selectExpr("explode(split(value, ' ')) AS word")
    counts = words.where("word != ''").groupBy("word").count()
    counts.orderBy("word").write.csv(output, sep="\t")
