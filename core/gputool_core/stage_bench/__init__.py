"""What `stage-bench` does: plans a staging design, runs it, times it and verifies it."""
