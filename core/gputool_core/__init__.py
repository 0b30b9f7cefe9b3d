"""The library behind the gputool command. It returns frozen values and never prints."""

__version__ = "0.3.0"
