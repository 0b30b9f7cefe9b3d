"""The gputool command. Its Python interface is the gputool_core package."""
