"""`segharness robustness`."""

from collections.abc import Sequence

from .help import Help
from .launch.entry import launch

HELP = Help(
    "robustness",
    "Score a model under corruptions, such as noise, blur, low light and haze, at five severities. Reports the mean "
    "score under corruption (mPC), and that as a share of the clean score (rPC).",
    (
        "dataset=coralscapes model=segformer",
        "dataset=loveda model=checkpoint model.weights=FILE\n'corruptions=[haze,jpeg]' 'severities=[1,3]'",
    ),
    {
        "dataset=NAME model=NAME": "as in segharness evaluate --help, whose keys apply",
        "corruptions=[haze,jpeg]": "names, or the families camera, water and air; the default suits the dataset",
        "severities=[1,3]": "from 1 to 5; the default is all",
        "metric=NAME": "the score to judge by; the default is the headline",
        "dataset.limit=50": "the first images only, for a quick look",
        "trainer.devices=4": "how many GPUs",
        "output_dir=DIR": "the run folder; resume=true continues an unfinished run",
    },
)


def run(arguments: Sequence[str]) -> int:
    return launch(HELP, arguments)
