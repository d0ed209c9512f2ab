"""Limits on input, checked before anything is allocated for it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from .errors import UserError, require_choice, require_whole

DEFAULTS = {
    "pixels": 400_000_000,
    "classes": 4_096,
    "instances": 50_000,
    "text_bytes": 4_000_000_000,
    "json_depth": 64,
}
WINDOW_ADVICE = "With class masks, dataset.window=2048 reads a TIFF scene of any size, one window at a time."


def _environment_variable(name: str) -> str:
    return f"SEGHARNESS_MAX_{name.upper()}"


def limit(name: str) -> int:
    return int(os.environ.get(_environment_variable(name), DEFAULTS[name]))


def check_limit(name: str, amount: int, what: object, advice: str = "") -> None:
    if amount > limit(name):
        raise UserError(
            f"{what} exceeds the limit on {name.replace('_', ' ')}: {amount:,} against {limit(name):,}. If that is "
            f"intended, raise it with limits.{name}={amount}. {advice}".rstrip()
        )


@contextmanager
def adjusted_limits(limits: Mapping[str, int | None]) -> Iterator[None]:
    """Set limits through the environment, which loader workers inherit however they are started."""
    chosen = {name: value for name, value in limits.items() if value is not None}
    for name, value in chosen.items():
        require_choice("limits", name, DEFAULTS)
        require_whole(f"limits.{name}", value)
    previous = {_environment_variable(name): os.environ.get(_environment_variable(name)) for name in chosen}
    os.environ.update({_environment_variable(name): str(value) for name, value in chosen.items()})
    try:
        yield
    finally:
        for variable, previous_value in previous.items():
            if previous_value is None:
                del os.environ[variable]
            else:
                os.environ[variable] = previous_value
