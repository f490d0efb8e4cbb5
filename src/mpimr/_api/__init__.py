"""The public API: `run`, `steps` and `Result`, and the path from a call to a published file."""
