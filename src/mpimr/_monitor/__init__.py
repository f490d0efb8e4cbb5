"""Watching a job: one trace feeds the progress, the summary and the statistics."""
