"""The forms of a staging run."""
