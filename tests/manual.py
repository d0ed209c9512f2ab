"""The code in the README and the docs."""

import re
import shlex

from tests.helpers import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Each segharness command in a page's fenced or indented code, as arguments for `run`."""
    indented = re.findall(r"^    segharness .*\n", page.read_text(), re.MULTILINE)
    lines = "".join([*blocks(page, "sh|bash"), *indented]).replace("\\\n", " ").splitlines()
    found = (re.search(r"(?:^| )(?:segharness|python(?= \w+\.py)) (\w+)(?:\.py)?( .*)", line) for line in lines)
    return [[match[1], *shlex.split(match[2], comments=True)] for match in found if match]
