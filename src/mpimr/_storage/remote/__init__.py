"""Objects that a URL names, in an object store or on a web server, through fsspec."""
