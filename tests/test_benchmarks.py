"""The benchmarks take too long to run here, and a rename in the source can break them unseen."""

import ast
from pkgutil import resolve_name

from tests.helpers import CHECKOUT


def test_all_that_the_benchmarks_import_from_the_project_exists():
    wanted = {
        f"{node.module}.{alias.name}"
        for file in (CHECKOUT / "benchmarks").glob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in ("segharness", "tests")
        for alias in node.names
    }
    assert "segharness.cli.main.main" in wanted
    for name in sorted(wanted):
        resolve_name(name)
