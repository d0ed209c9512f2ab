"""Host waits and bytes moved per batch, counted on the simulated device of the tests. Batches have two images."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.crowded_beds import draw_crowded_beds, training_overrides
from segharness.data.coralscapes import LABELS
from segharness.demo.reef import draw_reef
from tests.helpers import run
from tests.models.tiny import save_mask2former, save_segformer
from tests.simulated.process import simulated_device

_COMMON = ["batch_size=2", "num_workers=0", "examples=0", "logger=none", "dataset.limit=2"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("only", nargs="?", choices=["semantic", "instance"])
    parser.add_argument("--lines", action="store_true", help="also list the lines that wait")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, simulated_device() as on_device:
        scratch = Path(name)
        frames = draw_reef(scratch / "reef", sites=1, frames_per_site=2, size=(1024, 2048))
        reef = ["dataset=coralscapes", f"dataset.root={frames}", "model=segformer"]
        beds = [*training_overrides(draw_crowded_beds(scratch / "beds", images=2)), "trainer.max_steps=1"]
        # The networks are tiny. Their size changes no transfer, but Mask2Former waits in each decoder layer's loss.
        semantic = {
            "SegFormer on frames of 1024 x 2048, trained on crops of 512": [
                *reef,
                f"model.weights={save_segformer(scratch / 'segformer', LABELS.outputs)}",
                *("augment.crop=512", "trainer.max_steps=10", "trainer.val_check_interval=10"),
            ],
        }
        instance = {
            "Mask R-CNN on 100 objects at 1024 x 1024, with 10 detections": [
                *beds,
                *("model=maskrcnn_small", "model.pretrained=false", "model.encoder=resnet10t", "model.min_size=64"),
                *("model.proposals=10", "model.max_detections=10"),
            ],
            "Mask2Former on the same, with 2 decoder layers": [
                *beds,
                *("model=mask2former", f"model.weights={save_mask2former(scratch / 'mask2former', 1)}"),
            ],
        }
        jobs = {"semantic": semantic, "instance": instance}.get(options.only, semantic | instance)
        for number, (title, job) in enumerate(jobs.items()):
            outcome, ledger = on_device(run, "train", *job, *_COMMON, f"output_dir={scratch / str(number)}")
            outcome.ok()
            print(f"\n{title}\n{ledger}", flush=True)
            if options.lines:
                for phase in ("train", "test"):
                    print(f"  {phase}: {dict(ledger.phases[phase].waits.most_common())}")


if __name__ == "__main__":
    main()
