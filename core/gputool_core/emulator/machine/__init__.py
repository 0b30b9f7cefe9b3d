"""What every instruction relies on: state, the scheduler, one path to memory, and the events."""
