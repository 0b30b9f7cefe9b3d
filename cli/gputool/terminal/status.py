"""The exit statuses that every command shares. A command returns one."""

from enum import IntEnum


class ExitStatus(IntEnum):
    FINE = 0
    ANSWER_IS_NO = 1
    BAD_INPUT = 2
    BUG = 70  # EX_SOFTWARE
    # The rest are what a shell reports for a program that the signal ended.
    INTERRUPTED = 130
    PIPE_CLOSED = 141
