"""Quoting what users type, so that Hydra takes `/data/récif (1)`, `[road,forêt]` and `2024` as text."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from ...errors import UserError

# Keys whose value is always text, and keys whose value is a list of names.
_TEXT_KEY = re.compile(
    r"(.*\.)?(root|images|masks|annotations|path|weights|metadata|output_dir|dir|real|generated|name|revision"
    r"|config|group|class_property|class_map|\w+_column|\w+_suffix)"
)
_NAMES_KEY = re.compile(r"(.*\.)?(classes|slice_columns|trained_on|categories|exclude_from_mean)")
_OVERRIDE = re.compile(r"(\+{0,2})([\w./@-]+)=(.*)", re.DOTALL)
_SWEEP_FUNCTION = re.compile(r"(choice|glob|range|sort|shuffle|interval)\(.*\)")
_FLAGS_WITH_VALUE = {
    *("--config-dir", "-cd", "--config-name", "-cn", "--config-path", "-cp"),
    *("--cfg", "-c", "--package", "-p", "--info", "-i"),
}


def quote(text: str) -> str:
    return QuotedString(text=text, quote=Quote.single).with_quotes()


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] and text[0] in "'\""


def _split_at_commas(text: str) -> list[str]:
    """Split at the commas outside quotes and brackets."""
    values, depth, open_quote = [""], 0, ""
    for character in text:
        if open_quote:
            if character == open_quote:
                open_quote = ""
        elif character in "'\"" and _is_before_a_value(values[-1]):
            open_quote = character
        elif character == "," and depth == 0:
            values.append("")
            continue
        elif character in "[{":
            depth += 1
        elif character in "]}":
            depth -= 1
        values[-1] += character
    return values


def _is_before_a_value(text: str) -> bool:
    """Only there does a quote mark open a quotation. Elsewhere it is an apostrophe."""
    return text.rstrip()[-1:] in ("", "[", ",")


def _as_text(value: str) -> str:
    return value if value == "null" or _is_quoted(value) else quote(value)


def _as_names(value: str) -> str:
    if not (value.startswith("[") and value.endswith("]")):
        return _as_text(value)
    names = [name.strip() for name in _split_at_commas(value[1:-1])]
    return f"[{','.join(_as_text(name) for name in names if name)}]"


def _parses(override: str) -> bool:
    try:
        _parsed([override])
    except HydraException:
        return False
    return True


def _is_dict_argument(key: str, value: str) -> bool:
    """Whether the value is a `{...}` for a constructor.

    A class map is not: it stays text, because Hydra's grammar takes no spaces or accents in a dictionary's keys.
    """
    is_argument = "." in key and not key.endswith("class_map")
    return is_argument and re.fullmatch(r"\{.*:.*\}", value) is not None


def _quote_override(argument: str, sweep: bool) -> str:
    """The override, with its value quoted if the key takes text or Hydra cannot parse it as it is."""
    match = _OVERRIDE.fullmatch(argument)
    if match is None:
        if argument.startswith("~"):
            return argument
        raise UserError(f"{argument!r} is not an override. Write key=value, not --key value, and quote any spaces.")
    prefix, key, value = match.groups()
    if key.startswith("eval.") and not prefix:
        # The keys of a further dataset are checked later, against that dataset's own config.
        prefix, argument = "++", f"++{argument}"
    if sweep and _SWEEP_FUNCTION.fullmatch(value):
        return argument
    takes_names = _NAMES_KEY.fullmatch(key) is not None
    # With a prefix, these are keys that a user has added to another command.
    is_path_to_predict = key in ("input", "labels") and not prefix
    takes_text = takes_names or is_path_to_predict or _TEXT_KEY.fullmatch(key) is not None
    is_text = takes_text and not _is_dict_argument(key, value)
    if not is_text and _parses(argument):
        return argument
    values = _split_at_commas(value) if sweep else [value]
    quote_value = _as_names if takes_names else _as_text
    return f"{prefix}{key}={','.join(map(quote_value, values))}"


def _refuse_expanded_tables(overrides: Sequence[str]) -> None:
    """A shell turns `key={a:b,c:d}` into `key=a:b key=c:d`, of which only the last would count."""
    for key, equal_keys in groupby((override.partition("=") for override in overrides), lambda parts: parts[0]):
        values = [value for _, _, value in equal_keys]
        if key.endswith("class_map") and len(values) > 1 and ":" in values[0] and not values[0].startswith("{"):
            raise UserError(f"The shell expanded the braces in {key}. Quote it: '{key}={{{','.join(values)}}}'.")


def is_multirun(flags: Sequence[str]) -> bool:
    return "-m" in flags or "--multirun" in flags


def split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Hydra's flags, and the overrides with their quotes."""
    flags: list[str] = []
    overrides = []
    for argument in arguments:
        is_flag_value = bool(flags) and flags[-1] in _FLAGS_WITH_VALUE and "=" not in argument
        if argument.startswith("-") or is_flag_value:
            flags.append(argument)
        else:
            overrides.append(argument)
    _refuse_expanded_tables(overrides)
    return flags, [_quote_override(override, is_multirun(flags)) for override in overrides]


def _parsed(overrides: Sequence[str]) -> list[Override]:
    return [_parsed_override(override) for override in overrides]


@lru_cache(maxsize=1024)
def _parsed_override(override: str) -> Override:
    return OverridesParser.create().parse_overrides([override])[0]


def given_values(overrides: Sequence[str]) -> dict[str, Any]:
    """The last value given for each key. A swept key's value is the text of its sweep."""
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


def values_as_text(overrides: Sequence[str]) -> dict[str, str]:
    """Each key of a single job, with its value as text."""
    texts = {}
    for override in _parsed(overrides):
        value = override.value()
        texts[override.key_or_group] = value if isinstance(value, str) else override.get_value_element_as_str()
    return texts
