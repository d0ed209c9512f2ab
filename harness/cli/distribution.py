"""`segharness distribution`."""

from collections.abc import Sequence

from .launch.entry import launch

_EXAMPLES = """\
  segharness distribution dataset=loveda dataset.root=DIR dataset.synthetic.root=DIR
  segharness distribution dataset=loveda dataset.synthetic.name=HUB_ID model=dinov2_features judge.weights=FILE

`model` extracts the features. `judge.weights` is a checkpoint trained on real data only."""


def run(arguments: Sequence[str]) -> int:
    return launch("distribution", arguments, _EXAMPLES)
