"""The kinds of job. Each turns a job and its inputs into a plan for the engine."""
