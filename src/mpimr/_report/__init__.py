"""What people see of a run: its plan, its progress, its summary, its statistics and its report."""
