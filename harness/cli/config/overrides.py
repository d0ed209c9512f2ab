"""Quoting what users type, so that Hydra takes `/data/récif (1)`, `[road,forêt]` and `2024` as text."""

import re
from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ...errors import UserError

_TEXT_KEY = re.compile(
    r"(.*\.)?(root|images|masks|annotations|path|weights|metadata|output_dir|dir|real|generated|name|revision"
    r"|config|group|class_map|\w+_column|\w+_suffix)"
)
_NAMES_KEY = re.compile(r"(.*\.)?(classes|slice_columns|trained_on|categories)")
_OVERRIDE = re.compile(r"(\+{0,2})([\w./@-]+)=(.*)", re.DOTALL)
_SWEEP_FUNCTION = re.compile(r"(choice|glob|range|sort|shuffle|interval)\(.*\)")
_FLAGS_WITH_VALUE = {"--config-dir", "-cd", "--config-name", "-cn", "--config-path", "-cp", "--cfg", "-c"}
_FLAGS_WITH_VALUE |= {"--package", "-p", "--info", "-i"}


def quote(text: str) -> str:
    return QuotedString(text=text, quote=Quote.single).with_quotes()


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _split(text: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    parts, depth, open_quote = [""], 0, ""
    for character in text:
        if open_quote:
            open_quote = "" if character == open_quote else open_quote
        elif character in "'\"" and parts[-1].rstrip()[-1:] in ("", "[", ","):
            open_quote = character
        elif character == "," and depth == 0:
            parts.append("")
            continue
        else:
            depth += (character in "[{") - (character in "]}")
        parts[-1] += character
    return parts


def _as_text(value: str) -> str:
    return value if value == "null" or _is_quoted(value) else quote(value)


def _as_names(value: str) -> str:
    if not (value.startswith("[") and value.endswith("]")):
        return _as_text(value)
    names = [name.strip() for name in _split(value[1:-1])]
    return f"[{','.join(_as_text(name) for name in names if name)}]"


def _parses(override: str) -> bool:
    try:
        _parsed([override])
    except HydraException:
        return False
    return True


def _is_table_for_a_class(key: str, value: str) -> bool:
    """A class map is read from its text, because Hydra's grammar takes no spaces or accents in a table's keys."""
    is_argument = "." in key and not key.endswith("class_map")
    return is_argument and re.fullmatch(r"\{.*:.*\}", value) is not None


def _quoted(argument: str, sweep: bool) -> str:
    found = _OVERRIDE.fullmatch(argument)
    if found is None:
        if argument.startswith("~"):
            return argument
        raise UserError(f"{argument!r} is not an override. Write key=value, and quote a value with spaces.")
    prefix, key, value = found.groups()
    if key.startswith("eval.") and not prefix:
        # The keys of a further dataset are checked later, against that dataset's own config.
        prefix, argument = "++", f"++{argument}"
    if sweep and _SWEEP_FUNCTION.fullmatch(value):
        return argument
    names = _NAMES_KEY.fullmatch(key)
    is_text = (names or _TEXT_KEY.fullmatch(key)) and not _is_table_for_a_class(key, value)
    if not is_text and _parses(argument):
        return argument
    values = _split(value) if sweep else [value]
    return f"{prefix}{key}={','.join(map(_as_names if names else _as_text, values))}"


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags, and the overrides with their quotes."""
    flags: list[str] = []
    overrides = []
    for argument in arguments:
        if argument.startswith("-") or (flags and flags[-1] in _FLAGS_WITH_VALUE and "=" not in argument):
            flags.append(argument)
        else:
            overrides.append(argument)
    sweep = bool({"-m", "--multirun"} & set(flags))
    return flags, [_quoted(override, sweep) for override in overrides]


def _parsed(overrides: Sequence[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(list(overrides))


def given_values(overrides: Sequence[str]) -> dict[str, Any]:
    """The last value typed for each key. That of a swept key is its text."""
    return {
        override.key_or_group: override.get_value_string() if override.is_sweep_override() else override.value()
        for override in _parsed(overrides)
    }


def swept_keys(overrides: Sequence[str]) -> list[str]:
    return [override.key_or_group for override in _parsed(overrides) if override.is_sweep_override()]


def first_choices(overrides: Sequence[str]) -> list[str]:
    """The first option of a swept `dataset` or `model`, to put in front of the overrides.

    Hydra composes a sweep once without its swept groups, and would there refuse any key of theirs.
    """
    return [
        f"{override.key_or_group}={next(override.sweep_string_iterator())}"
        for override in _parsed(overrides)
        if override.key_or_group in ("dataset", "model") and override.is_choice_sweep()
    ]


def typed_values(overrides: Sequence[str]) -> dict[str, str]:
    """Each key of a single job, with its value as text."""
    texts = {}
    for override in _parsed(overrides):
        value = override.value()
        texts[override.key_or_group] = value if isinstance(value, str) else override.get_value_element_as_str()
    return texts
