"""What release 0.1.0 (commit 4105807) offered and wrote, which later versions must still honour.

The files in data/ come from `record.py`, run with that release. These tests use only what a user
can: `import mpimr`, the command line and HTTP.
"""
