"""`segharness train`."""

from collections.abc import Sequence

from .help import Help
from .launch.entry import launch

HELP = Help(
    "train",
    "Fine-tune a model, keep its best checkpoint on the validation split, then score that.",
    (
        "dataset=coralscapes model=segformer trainer.devices=4",
        "dataset=folder dataset.images=DIR dataset.masks=DIR\n'dataset.classes=[road,water]' model=unet",
    ),
    {
        "dataset=NAME model=NAME": "as in segharness evaluate --help",
        "model.weights=FILE": "the weights to start from; the default is a pretrained backbone",
        "experiment=NAME": "a published row's dataset, model and recipe, as coralscapes_segformer_b2",
        "trainer.max_steps=1000": "how long to train, or trainer.max_epochs",
        "global_batch_size=16": "images per optimiser step, over all GPUs",
        "optimizer.lr=1e-4": "the learning rate",
        "loss.dice=0.5": "the weight of a loss: cross_entropy, dice, focal or lovasz",
        "+loss._target_=mine.Loss": "your own loss; also augment, optimizer and schedule",
        "freeze_backbone=true": "train the head alone; lora.rank=8 trains LoRA adapters",
        "trainer.devices=4": "how many GPUs",
        "output_dir=DIR": "the run folder; resume=true continues from its last checkpoint",
        "--multirun": "one run for each combination, as in seed=1,2,3",
        "--config-dir DIR": "look in DIR for your own configs and code",
    },
)


def run(arguments: Sequence[str]) -> int:
    return launch(HELP, arguments)
