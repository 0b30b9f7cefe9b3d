"""Estimates the registers that ptxas would give a kernel, without ptxas."""
