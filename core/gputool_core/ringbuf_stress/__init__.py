"""The stress test behind `gputool ringbuf-stress`."""
