"""The web launcher."""
