"""The registry, and a module or a folder for each format."""
