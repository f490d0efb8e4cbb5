"""One module for each command. Its docstring is its help, and `main(arguments)` its entry.

A command runs on the launcher's first rank alone, unless its module sets COLLECTIVE.
"""
