"""Run folders made from simulated records, with no dataset or model."""

import json

from benchmarks.simulated_runs import TASKS, protocol
from segharness.results.assembly import assemble_results
from segharness.results.folder import RunFolder
from segharness.tasks.scoring import summarise
from tests.helpers import run

AWKWARD = ["<script>alert(1)</script>", "=1+1", "a_b & c", "[bold]x|y $\\frac{", "珊瑚\x1b[2J"]


def save_run(path, records, rules, **changes):
    rules = {**rules, **changes}
    results = assemble_results(
        records, summarise(records, rules).scores, rules, {"model": "simulated"}, [], {"partial": False}
    )
    RunFolder(path).finish(records, results)
    return path


def simulated(root, skills, task="semantic", images=30, classes=6, sites=0, **changes):
    """One run for each skill, named a, b, c and so on."""
    rules = protocol(task, classes, "site" if sites else None)
    models = TASKS[task][0](1, images, classes, skills, sites)
    return [save_run(root / chr(97 + n), records, rules, **changes) for n, records in enumerate(models)]


def compared(tmp_path, *arguments):
    """The JSON that `compare` writes, and what it prints."""
    outcome = run("compare", *arguments, "--json", tmp_path / "compared.json").ok()
    return json.loads((tmp_path / "compared.json").read_text()), outcome.out
