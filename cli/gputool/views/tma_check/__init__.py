"""The forms of a descriptor's diagnosis."""
