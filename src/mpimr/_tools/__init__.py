"""Commands that are written as jobs and plans: check, diff and generate."""
