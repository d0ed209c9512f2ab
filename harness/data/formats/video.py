"""Video files, through PyAV. Frames are decoded in order, since seeking is not exact in every container."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...errors import UserError
from ...files import atomic_file
from ...limits import check_limit

VIDEO_EXTENSIONS = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv")
# Whatever its name, a file may be a playlist, which refers to other files or addresses.
_ONLY_THIS_FILE = {"format_whitelist": "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf", "protocol_whitelist": "file"}
_USUAL_RATE = Fraction(25)
_THREADS = 1
"""A forked process, such as a loader's worker, hangs when it frees a decoder or a scaler that had threads."""


def require_pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise UserError(f"Video needs PyAV ({error}). Install it with: pip install 'segharness[video]'") from error
    return av


@dataclass(frozen=True)
class Video:
    path: Path
    rate: Fraction
    """Frames per second, on average."""
    seconds: list[float] = field(compare=False, repr=False)
    """When each frame is shown, from the first."""
    numbers: dict[int, int] | None = field(compare=False, repr=False)
    """The frame of each timestamp. None if the file does not stamp every frame, which are then counted."""
    missing_frames: int = 0
    """How many more the header states than the file holds."""


def _open(path: Path) -> Any:
    av = require_pyav()
    try:
        container = av.open(str(path.absolute()), container_options=_ONLY_THIS_FILE, metadata_errors="replace")
    except av.FFmpegError as error:
        raise UserError(f"{path} is corrupt or not a video ({error.strerror}). Replace it with a good copy.") from error
    if container.streams.best("video") is None:
        container.close()
        raise UserError(f"{path} has no video stream. Check the file.")
    return container


def _packets(container: Any) -> Iterator[Any]:
    """As far as the file can be read."""
    with suppress(require_pyav().FFmpegError):
        yield from (packet for packet in container.demux(container.streams.best("video")) if packet.size)


def read_video(path: Path) -> Video:
    """List the frames, without decoding any."""
    with _open(path) as container:
        stream = container.streams.best("video")
        check_limit("pixels", stream.width * stream.height, path)
        rate = stream.average_rate or stream.guessed_rate or _USUAL_RATE
        # An editor that trims without encoding keeps the frames before the cut, and marks them.
        packets = [(packet.pts, packet.is_discard) for packet in _packets(container)]
        stamps = [stamp for stamp, is_discarded in packets if not is_discarded]
        if not stamps:
            raise UserError(f"{path} holds no frame that can be read. Replace it with a good copy.")
        # AVI stores no timestamps, and its header also counts frames that repeat the one before.
        if container.format.name == "avi" or None in stamps or len(set(stamps)) < len(stamps):
            return Video(path, rate, [float(number / rate) for number in range(len(stamps))], None)
        stamps.sort()
        seconds = [float((stamp - stamps[0]) * stream.time_base) for stamp in stamps]
        is_cut_short = stream.duration is not None and stream.duration * stream.time_base > seconds[-1] + 2 / rate
        missing = max(stream.frames - len(packets), 0) if is_cut_short else 0
        return Video(path, rate, seconds, {stamp: number for number, stamp in enumerate(stamps)}, missing)


def _decoded(container: Any) -> Iterator[Any]:
    """A damaged packet costs its own frame."""
    av, stream = require_pyav(), container.streams.best("video")
    for packet in _packets(container):
        with suppress(av.FFmpegError):
            yield from stream.decode(packet)
    with suppress(av.FFmpegError):
        yield from stream.decode(None)


def _numbered_frames(video: Video) -> Iterator[tuple[int, Any]]:
    with _open(video.path) as container:
        container.streams.best("video").codec_context.thread_count = _THREADS
        for position, frame in enumerate(_decoded(container)):
            number = position if video.numbers is None else video.numbers.get(frame.pts)
            if number is not None:
                yield number, frame


class FrameReader:
    """Keeps one video open, so that reading frames in rising order decodes each once."""

    def __init__(self) -> None:
        self._opened: tuple[Video, int] | None = None
        self._frames: Iterator[tuple[int, Any]] = iter(())
        self._asked = -1
        self._current: tuple[float, Any] = (-1, None)

    def __reduce__(self) -> tuple[type["FrameReader"], tuple[()]]:
        return FrameReader, ()

    def close(self) -> None:
        self._opened, self._frames, self._current = None, iter(()), (-1, None)

    def read(self, video: Video, number: int) -> np.ndarray:
        """uint8 RGB, (H, W, 3), turned as a player shows it."""
        # A forked process shares the file's position with its parent.
        if self._opened != (video, os.getpid()) or number < self._asked:
            self.close()
            self._opened, self._frames = (video, os.getpid()), _numbered_frames(video)
        self._asked = number
        while self._current[0] < number:
            self._current = next(self._frames, (np.inf, None))
        reached, frame = self._current
        if reached != number or frame.is_corrupt:
            raise UserError(f"Frame {number} of {video.path} is damaged. Replace the file with a good copy.")
        return np.rot90(frame.to_ndarray(format="rgb24", threads=_THREADS), round(frame.rotation / 90))


def write_video(path: Path, pictures: Iterable[Image.Image], rate: Fraction) -> None:
    """H.264 in MP4, at the size of the first picture."""
    av = require_pyav()
    with atomic_file(path) as file, av.open(file, "w", format="mp4") as container:
        # With a look-ahead, the encoder would hold dozens of frames.
        options = {"crf": "20", "preset": "veryfast", "tune": "zerolatency", "threads": str(_THREADS)}
        stream = container.add_stream("h264", rate.limit_denominator(10_000), options=options)
        for number, picture in enumerate(pictures):
            if number == 0:
                # Colour is stored at half the resolution.
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(picture)
            container.mux(stream.encode(frame.reformat(stream.width, stream.height, "yuv420p", threads=_THREADS)))
        container.mux(stream.encode())
