"""gputool's module format, which docs/module-format.md describes."""
