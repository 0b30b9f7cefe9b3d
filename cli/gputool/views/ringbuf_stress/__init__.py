"""How `ringbuf-stress` shows a run."""
