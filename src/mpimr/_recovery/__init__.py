"""Checkpoints: finished work is saved as a job runs, so that a later run can resume."""
