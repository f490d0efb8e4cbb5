"""The mean at each station, by a `csv.reader` loop over a `dict`. Arguments: READINGS OUTPUT"""

import csv
import sys
from collections import defaultdict

source, output = sys.argv[1:]


def main() -> None:  # local names are quicker than global ones
    totals = defaultdict(lambda: [0.0, 0])
    with open(source, newline="") as file:
        for station, celsius in csv.reader(file, delimiter=";"):
            entry = totals[station]
            entry[0] += float(celsius)
            entry[1] += 1
    with open(output, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["station", "celsius"])
        writer.writerows((name, total / count) for name, (total, count) in sorted(totals.items()))


main()
