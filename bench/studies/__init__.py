"""The experiments of the two studies that mpimr implements, repeated."""
