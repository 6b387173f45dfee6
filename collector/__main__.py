"""The `wattrig` process, set up so that starting and ending cost less than a small job does."""

import gc
import os
import signal
import sys

from collector.execution.interrupts import repeat_lost_interrupts

_WITHOUT_NUMPY = {"info", "run", "--help", "-h", "--version"}
_BLAS_SPIN = "OPENBLAS_THREAD_TIMEOUT"


def _load_numpy_at_rest() -> None:
    """OpenBLAS's idle threads spin for a tenth of a second. Users' workloads must not inherit the cure."""
    os.environ[_BLAS_SPIN] = "20"
    import numpy  # noqa: F401

    del os.environ[_BLAS_SPIN]


def main() -> None:
    # Imports and run metadata make many long-lived objects, which the default would scan again and again.
    gc.set_threshold(200_000, 20, 20)
    repeat_lost_interrupts(signal.SIGINT)
    try:
        if sys.argv[1:] and _WITHOUT_NUMPY.isdisjoint(sys.argv[1:3]) and _BLAS_SPIN not in os.environ:
            _load_numpy_at_rest()
        from collector import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # nothing is left to catch a late one
        gc.freeze()


if __name__ == "__main__":
    main()
