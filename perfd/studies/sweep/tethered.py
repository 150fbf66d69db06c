"""Run perfd so that it ends with its parent: a killed worker cannot stop its soak's daemon."""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))
    os.execv(sys.executable, [sys.executable, "-P", "-m", "perfd", *sys.argv[1:]])
