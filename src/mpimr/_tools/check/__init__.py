"""`mpimr check`: whether a job gives the same answer however it is split."""
