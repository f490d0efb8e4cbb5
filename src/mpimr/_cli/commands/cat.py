"""Print a result as text, in key order and with no header.

A matrix is printed as row,col,value, and a table as its columns between tabs.
"""

import shutil
import sys

from mpimr._cli.parser import Parser
from mpimr._engine.context import Context
from mpimr._ext.render import render
from mpimr._formats import inputs
from mpimr._formats.arrays import ArrayRecords
from mpimr._formats.paths import binary_format, expand


def main(arguments: list[str]) -> None:
    parser = Parser("cat", __doc__)
    parser.add_argument("result", metavar="RESULT")
    context = Context.alone()
    for path in expand([parser.parse(arguments).result]):
        if not binary_format(path):
            with open(path, "rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
            continue
        for source in inputs.table().open([path], context):
            separator = b"," if isinstance(source, ArrayRecords) else b"\t"
            for split in source.splits(context):
                for batch in source.batches(split, context):
                    sys.stdout.buffer.write(render(batch.columns, separator)[0].data)
