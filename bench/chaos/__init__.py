"""Jobs of every kind, under faults of every kind. `python -m bench.chaos --help` says more."""
