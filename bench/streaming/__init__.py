"""Compares the parts of Streaming jobs with those that Hadoop writes."""
