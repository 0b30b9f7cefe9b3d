"""Finds the kernels in whatever a build leaves behind."""
