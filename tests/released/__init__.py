"""What the released commits stored, and what their manual showed. Later versions must honour both.

Each folder in data/ comes from `record.py`, run with that commit installed. These tests use only
what a user can: `import mpimr`, the command line and HTTP.
"""
