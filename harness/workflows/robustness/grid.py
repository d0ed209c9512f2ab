"""The cells of a robustness run: each corruption at each severity."""

import re
from collections.abc import Mapping, Sequence
from typing import cast

from ...errors import UserError, format_list, repeated
from ...log import warn
from ...results.robustness_file import CLEAN, NAME_PATTERN
from ...transforms.catalogue import FAMILIES
from ...transforms.corruption import Corruption, CorruptionSource, require_severity

NamedSource = tuple[str | None, CorruptionSource]
"""A corruption, and the name that it is given in place of its own."""


def as_list(key: str, given: object) -> list[object]:
    """One value stands for a list of it."""
    values = list(given) if isinstance(given, list | tuple | range) else [given]
    if not values:
        raise UserError(f"{key} is empty. Give at least one, or leave the key out.")
    return values


def named_sources(given: object) -> list[NamedSource]:
    """From a list of corruptions, or a dict that names them."""
    if isinstance(given, Mapping) and given:
        return list(given.items())
    return [(None, cast(CorruptionSource, source)) for source in as_list("corruptions", given or [])]


def _without_families(sources: Sequence[NamedSource]) -> list[NamedSource]:
    """A family stands for its members, and a built-in corruption that is named twice counts once."""
    expanded: list[NamedSource] = []
    for name, source in sources:
        if isinstance(source, str):
            members = [(None, member) for member in FAMILIES.get(source, [source])]
            expanded += [member for member in members if member not in expanded]
        else:
            expanded.append((name, source))
    return expanded


def corruption_grid(sources: Sequence[NamedSource], severities: object, seed: int) -> list[Corruption]:
    levels = as_list("severities", severities)
    for severity in levels:
        require_severity("severities", severity)
    ordered = sorted(set(cast(list[int], levels)))
    rows = [
        [Corruption(source, severity, seed, name) for severity in ordered]
        for name, source in _without_families(sources)
    ]
    names = [row[0].name for row in rows]
    # Some file systems ignore case.
    if clashing := repeated(name.casefold() for name in [CLEAN.name, *names]):
        raise UserError(f"The name {format_list(clashing)} is taken. Give each corruption a name of its own.")
    for first, *others in rows:
        if not re.fullmatch(NAME_PATTERN, first.name):
            raise UserError(f"{first.name!r} cannot name a corruption's files. Give it a name of letters and digits.")
        if others and not first.follows_severity:
            warn("no_effect", f"severities has no effect on {first.name}, which has no argument named severity.")
    return [corruption for row in rows for corruption in row]
