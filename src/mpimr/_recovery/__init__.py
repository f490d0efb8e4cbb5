"""Checkpoints: finished work is saved as a job runs, and a later run takes it up."""
