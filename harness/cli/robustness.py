"""`segharness robustness`."""

from collections.abc import Sequence

from .launch.entry import launch

_EXAMPLES = """\
  segharness robustness dataset=coralscapes model=segformer
  segharness robustness dataset=loveda model=checkpoint model.weights=FILE corruptions=[haze,jpeg] severities=[1,3]

`corruptions` takes names, and the families camera, water and air. The default suits the dataset."""


def run(arguments: Sequence[str]) -> int:
    return launch("robustness", arguments, _EXAMPLES)
