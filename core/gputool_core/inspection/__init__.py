"""What `inspect-segments` does: lists, checks, compares and extracts a file's device code."""
