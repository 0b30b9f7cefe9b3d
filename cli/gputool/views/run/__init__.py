"""How `run` and `run-triton` show launches."""
