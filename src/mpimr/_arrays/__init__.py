"""Arrays in any format: their sources, axes, coordinates and place, and joining their files."""
