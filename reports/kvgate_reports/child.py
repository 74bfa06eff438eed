"""`kvgate`, in a process that is told to end when its parent does, even by SIGKILL."""

import ctypes
import signal
import sys

from kvgate import cli

_SET_PARENT_DEATH_SIGNAL = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM, 0, 0, 0)
    sys.exit(cli.main())
