"""`segharness distribution`."""

from collections.abc import Sequence

from .help import Help
from .launch.entry import launch

HELP = Help(
    "distribution",
    "Check synthetic training pairs against the real data: FID and KID, class shares, label quality, and "
    "duplicates of real images (data leakage).",
    (
        "dataset=loveda dataset.root=DIR dataset.synthetic.root=DIR",
        "dataset=loveda dataset.synthetic.name=HUB_ID\nmodel=dinov2_features judge.weights=FILE",
    ),
    {
        "dataset=NAME": "the real data, as in segharness evaluate --help",
        "dataset.synthetic.root=DIR": "the pairs, in images/ and masks/; or dataset.synthetic.name=HUB_ID",
        "model=inception": "the feature extractor, or dinov2_features",
        "judge.weights=FILE": "a checkpoint trained on real data only, to test the synthetic labels",
        "copies.similarity=0.8": "the similarity from which two images count as duplicates",
        "output_dir=DIR": "where the report goes",
    },
)


def run(arguments: Sequence[str]) -> int:
    return launch(HELP, arguments)
