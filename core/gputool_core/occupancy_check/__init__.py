"""What `occupancy` does: computes each kernel's occupancy, and applies limits and baselines."""
