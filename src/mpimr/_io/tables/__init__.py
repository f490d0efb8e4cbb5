"""Tables: declared types, the one conversion to them, the choice of columns, and Arrow."""
