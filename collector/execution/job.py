"""What a Slurm job runs: `job CALL RESULT` makes the pickled call, and pickles what came of it."""

import pickle
import signal
import sys
import traceback
from pathlib import Path

from collector.errors import WattrigError
from collector.execution.pool import TaskLost
from collector.execution.workload import quote
from collector.files import replacing


def _outcome(pickled_call: bytes) -> bytes:
    try:
        return pickle.dumps(pickle.loads(pickled_call)())
    except WattrigError as error:
        return pickle.dumps(error)
    except Exception:
        sys.stderr.write(report := traceback.format_exc())
        return pickle.dumps(TaskLost(f"Its job failed: {quote(report.splitlines()[-1]).rstrip('.')}."))


def main() -> None:
    call, result = map(Path, sys.argv[1:])
    # So that a pre-empted task cleans up, and does not take its simulator's death for a failure.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if not call.exists():
        sys.stderr.write("This task was withdrawn, or is done.\n")
        return
    outcome = _outcome(call.read_bytes())
    with replacing(result) as draft:
        draft.write_bytes(outcome)
    call.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
