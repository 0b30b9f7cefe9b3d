"""Limits and baselines that a CI job holds kernels to."""
