"""Tables as plain Python."""

from collections import defaultdict


def rows(table):
    return list(zip(*(column.tolist() for column in table.values()), strict=True))


def grouped(pairs):
    """Each key with its values, in key order."""
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return sorted(groups.items())
