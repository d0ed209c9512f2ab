"""The code in the README, CONTRIBUTING.md, the examples and the docs."""

import re
import shlex

from markdown_it import MarkdownIt

from tests.helpers import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md"), *CHECKOUT.glob("examples/**/*.md")])
# Each line of these is a command. So is each line of indented code, which has no language.
SHELLS = ("", "sh", "bash", "shell", "zsh", "console")
# In any other language, a command is known by its program.
PROGRAM = re.compile(r"\$ |(\w+=\S+ )*(\S*/)?(segharness|python3?|pip|uv|make|git|torchrun|srun|sbatch) [-\w.'\"]")
SEGHARNESS = re.compile(r"(?:^| )(?:segharness|python(?= (?:train|evaluate)\.py)) (\w+)(?:\.py)?( .*|$)")


def code_blocks(page, section=None):
    """The language and text of each fenced or indented block. `section` is a heading, with those below it."""
    tokens = MarkdownIt().parse(page.read_text(encoding="utf-8"))
    if section:
        headings = {tokens[at + 1].content: at for at, token in enumerate(tokens) if token.type == "heading_open"}
        start = headings[section]
        ends = (at for at in sorted(headings.values()) if at > start and tokens[at].tag <= tokens[start].tag)
        tokens = tokens[start : next(ends, None)]
    code = [token for token in tokens if token.type in ("fence", "code_block")]
    return [(token.info.partition(" ")[0], token.content) for token in code]


def blocks(page, language, section=None):
    """`language` is a pattern, such as "python|yaml"."""
    return [text for name, text in code_blocks(page, section) if re.fullmatch(language, name)]


def command_lines(page, section=None):
    """Each command of any program, on one line and without its comment."""
    lines = []
    for language, text in code_blocks(page, section):
        for line in text.replace("\\\n", " ").splitlines():
            command = " ".join(re.sub(r"(^|\s)#.*", "", line).split())
            if command and (language in SHELLS or PROGRAM.match(command)):
                lines.append(command.removeprefix("$ "))
    return lines


def arguments_of(line):
    """The arguments for `run`, or None if the line is another program's."""
    match = SEGHARNESS.search(line)
    return match and [match[1], *shlex.split(match[2])]


def commands(page, section=None):
    """Each segharness command, as arguments for `run`."""
    return [arguments for line in command_lines(page, section) if (arguments := arguments_of(line))]
