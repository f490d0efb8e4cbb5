"""A file, a folder or parts, which appears only when it is whole."""
