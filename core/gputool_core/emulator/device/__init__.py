"""A GPU that lasts: its memory, modules and streams, and how a launch on it is carried out."""
