"""Split, map, shuffle, reduce. The engine knows no job by name; start at plan.py."""
