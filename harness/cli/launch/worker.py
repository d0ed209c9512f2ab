"""One rank of a job, as `processes.supervise` starts it."""

import json
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

from ...errors import UserError
from ...files import write_json
from ..console import Stopped, console_messages, stop_on_sigterm
from .entry import run_here
from .job import Job


def _end_with_supervisor() -> None:
    os.read(sys.stdin.fileno(), 1)
    if hasattr(os, "killpg"):
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _work(folder: Path) -> int:
    given = json.loads((folder / "job.json").read_text())
    sys.path[:] = given["path"]
    rank = os.environ["LOCAL_RANK"]
    try:
        with console_messages(), stop_on_sigterm():
            run_here(Job(**given["job"]))
    except UserError as error:
        kind, message = "user", str(error)
    except (Stopped, KeyboardInterrupt):
        kind, message = "stopped", ""
    except Exception:
        kind, message = "crash", f"Rank {rank} failed:\n{traceback.format_exc().rstrip()}"
    else:
        return 0
    write_json(folder / f"failure-{rank}.json", {"kind": kind, "message": message, "time": time.time()})
    return 1


if __name__ == "__main__":
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    sys.exit(_work(Path(sys.argv[1])))
