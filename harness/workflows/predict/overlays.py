"""overlays/: each prediction over its image, joined into a video for a video and an overview for a scene."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ...data.formats.video import write_video
from ...data.inputs import Frame
from ...data.sample import Item, Sample
from ...files import atomic_file, digest
from ...render.figures import open_thumbnail
from ...render.legend import with_legend
from ...results.folder import RunFolder
from ...tasks.tally import Tally
from ...tasks.task import prediction_path
from .reading import InputSample
from .schema import ImageRecord, Shown

OVERLAYS = "overlays"
_LONGEST_SIDE, _LONGEST_IN_VIDEO, _LONGEST_IN_REPORT = 2048, 1280, 720


def picture_of(sample: Sample) -> Image.Image:
    return Image.fromarray(sample.without_margins().picture().permute(1, 2, 0).cpu().numpy())


def _save(path: Path, picture: Image.Image) -> None:
    with atomic_file(path) as file:
        picture.save(file, "JPEG", quality=90, subsampling=0)


def _open(path: Path) -> Image.Image:
    return open_thumbnail(path.parent, path.name)


@dataclass(frozen=True)
class Overlays:
    folder: RunFolder
    tally: Tally

    def _file(self, item: Item) -> Path:
        """Frames wait in the journal, so that ranks and resumed runs never write to one video."""
        if isinstance(item.image, Frame):
            return self.folder.journal / OVERLAYS / f"{digest(item.id)}.jpg"
        return prediction_path(self.folder.path / OVERLAYS, item.id, ".jpg")

    def _with_legend(self, picture: Image.Image, caption: str, amounts: Sequence[int]) -> Image.Image:
        labels, total = self.tally.labels, sum(amounts)

        def in_words(amount: int) -> str:
            if self.tally.counts_objects:
                return f"({amount:,})"
            return f"{amount / total:.1%}" if amount >= total / 1000 else "<0.1%"

        present = sorted(np.flatnonzero(amounts).tolist(), key=lambda index: -amounts[index])
        entries = [(labels.names[index], in_words(amounts[index]), labels.colours[index]) for index in present]
        return with_legend(picture, caption, entries)

    def draw(self, item: Item, sample: InputSample, prediction: object, record: ImageRecord) -> None:
        photo, caption = picture_of(sample), item.id
        side = _LONGEST_SIDE
        if isinstance(item.image, Frame):
            side, caption = _LONGEST_IN_VIDEO, f"{item.id}, {record['seconds']:.2f} s"
        photo.thumbnail((side, side), Image.Resampling.BOX)
        painted = Image.fromarray(self.tally.draw(np.asarray(photo), prediction, sample.no_data))
        _save(self._file(item), self._with_legend(painted, caption, record["counts"]["amounts"]))

    def join(self, items: Sequence[Item], records: Sequence[ImageRecord], every: int) -> None:
        """`items` are those of the records."""
        videos, scenes = defaultdict(list), defaultdict(list)
        for item, record in zip(items, records, strict=True):
            if isinstance(item.image, Frame):
                videos[item.image.video_id, item.image.video.rate].append(self._file(item))
            elif item.window is not None:
                scenes[item.window.scene].append((item, record))
        for (video_id, rate), files in videos.items():
            write_video(prediction_path(self.folder.path / OVERLAYS, video_id, ".mp4"), map(_open, files), rate / every)
        for scene, windows in scenes.items():
            overview = self._overview(scene.size, [item for item, _ in windows])
            amounts = np.sum([record["counts"]["amounts"] for _, record in windows], axis=0).tolist()
            path = prediction_path(self.folder.path / OVERLAYS, scene.id, ".jpg")
            _save(path, self._with_legend(overview, scene.id, amounts))

    def _overview(self, size: tuple[int, int], windows: Sequence[Item]) -> Image.Image:
        scale = min(_LONGEST_SIDE / max(size), 1)
        overview = Image.new("RGB", (max(round(size[1] * scale), 1), max(round(size[0] * scale), 1)))
        for item in windows:
            assert item.window is not None
            top, left, height, width = item.window.area
            x0, y0, x1, y1 = (round(edge * scale) for edge in (left, top, left + width, top + height))
            drawn_at = min(_LONGEST_SIDE / max(height, width), 1)
            without_legend = (0, 0, max(int(width * drawn_at), 1), max(int(height * drawn_at), 1))
            if x1 > x0 and y1 > y0:
                part = _open(self._file(item)).resize((x1 - x0, y1 - y0), Image.Resampling.BOX, without_legend)
                overview.paste(part, (x0, y0))
        return overview

    def keep_for_report(self, item: Item, record: ImageRecord) -> Shown:
        picture, name = _open(self._file(item)), f"{digest(item.id)}.jpg"
        picture.thumbnail((_LONGEST_IN_REPORT, _LONGEST_IN_REPORT), Image.Resampling.LANCZOS)
        _save(self.folder.examples / name, picture)
        return {"id": item.id, "confidence": record["counts"]["confidence"], "file": name}
