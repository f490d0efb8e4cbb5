"""Tables as input: declared types, the one conversion to them, and the choice of columns."""
