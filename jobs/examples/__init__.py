"""Longer examples. Run one as `mpimr run mpimr.jobs.examples.NAME:NAME`, or copy it."""
