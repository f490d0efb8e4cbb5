"""Where bytes are: paths, other hosts, compression and the page cache."""
