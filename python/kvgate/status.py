"""The command's exit statuses, other than success."""

FINDINGS = 1
BAD_INPUT = 2
COULD_NOT_RUN = 3
INTERRUPTED = 130


class Stop(Exception):
    """Ends a command with this status and message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
