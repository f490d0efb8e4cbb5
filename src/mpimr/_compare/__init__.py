"""Whether two results agree, and whether a job agrees with itself."""
