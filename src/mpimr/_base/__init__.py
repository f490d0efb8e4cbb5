"""The vocabulary that every layer shares: errors, types, units, options and settings."""
