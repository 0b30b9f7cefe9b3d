"""What every instruction relies on: the machine's state, the scheduler, memory and the checks."""
