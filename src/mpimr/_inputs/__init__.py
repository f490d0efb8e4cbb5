"""From the files that a user named to the sources that a job reads."""
