"""Turns a kernel's PTX into the ops that the machine runs."""
