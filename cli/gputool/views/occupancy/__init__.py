"""The forms of an occupancy answer."""
