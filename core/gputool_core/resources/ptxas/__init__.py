"""Finds and drives ptxas, and reads what it prints."""
