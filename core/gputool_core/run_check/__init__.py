"""What `gputool run` does around the emulator: arguments as text, gates and several schedules."""
