"""One module for each file format. The registry lists them."""
