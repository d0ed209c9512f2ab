"""One rank of a job, as `processes.supervise` starts it."""

import os
import pickle
import sys
import time
import traceback
from pathlib import Path

from ...errors import UserError
from ...files import write_json
from ..console import Stopped, console_messages, stop_on_sigterm
from .entry import run_here
from .lifeline import end_with
from .processes import FailureKind, RankFailure


def work(folder: Path, supervisor: int) -> int:
    """Run the job that is pickled in `folder`, and leave any failure there. Returns the exit status."""
    end_with(supervisor)
    rank = os.environ["LOCAL_RANK"]
    kind: FailureKind
    try:
        with console_messages(), stop_on_sigterm():
            with (folder / "job.pickle").open("rb") as file:
                sys.path[:] = pickle.load(file)
                job = pickle.load(file)
            run_here(job)
    except UserError as error:
        kind, message = "user", str(error)
    except (Stopped, KeyboardInterrupt):
        kind, message = "stopped", ""
    except Exception:
        kind, message = "crash", f"Rank {rank} failed:\n{traceback.format_exc().rstrip()}"
    else:
        return 0
    write_json(folder / f"failure-{rank}.json", RankFailure(kind=kind, message=message, time=time.time()))
    return 1


if __name__ == "__main__":
    sys.exit(work(Path(sys.argv[1]), int(sys.argv[2])))
