"""Exit statuses, and the errors that end a command with one."""

from enum import IntEnum


class Status(IntEnum):
    PASSED = 0
    FINDING = 1
    BAD_INPUT = 2
    COULD_NOT_RUN = 3
    ONGOING = 4  # Only of `history summary`.


class BadInput(Exception):
    """The message names the file or argument, and what is wrong with it."""


class CouldNotRun(Exception):
    """Something that was asked for did not happen."""
