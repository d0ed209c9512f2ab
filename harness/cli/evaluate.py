"""`segharness evaluate`."""

from collections.abc import Sequence

from .config.compose import shipped
from .help import Help
from .launch.entry import launch

HELP = Help(
    "evaluate",
    "Score a model, or its saved predictions, on a dataset. Writes results.json and report.html.",
    (
        "dataset=coralscapes model=segformer",
        "dataset=folder dataset.masks=DIR 'dataset.classes=[road,water]'\nmodel=predictions model.path=DIR",
    ),
    {
        "dataset=NAME": ", ".join(shipped("dataset")),
        "dataset.root=DIR": "where the dataset is; dataset.split=val takes another split",
        "model=NAME": ", ".join(shipped("model")),
        "model.weights=FILE": "a file, a folder or a Hub id; with model=checkpoint, what train wrote",
        "inference=tiled": "sliding window, or whole or resized; the default is the benchmark's",
        "inference.flip=true": "test-time augmentation (TTA), as is inference.scales=[0.75,1,1.25]",
        "metrics=NAME": f"more metrics: {', '.join(shipped('metrics'))}",
        "trainer.devices=4": "how many GPUs",
        "output_dir=DIR": "the run folder; resume=true continues an unfinished run",
        "--multirun": "one run for each combination, as in inference=whole,tiled",
        "--config-dir DIR": "look in DIR for your own configs and code",
    },
)


def run(arguments: Sequence[str]) -> int:
    return launch(HELP, arguments)
