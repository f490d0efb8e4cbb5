"""How much of what an input's values mean holds for a layer's results."""

from enum import IntEnum


class Meaning(IntEnum):
    NONE = 0
    UNITS = 1  # as a sum does
    QUANTITY = 2  # a mean of temperatures is a temperature, but a mean of flags is no flag
    VALUES = 3  # each result is one of the input's values
