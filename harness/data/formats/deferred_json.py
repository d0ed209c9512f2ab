"""JSON values that stay text until their image is read.

Masks are most of a COCO file. As text they take a fraction of the memory, and the loader's workers parse them.
"""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw

from ...errors import UserError

NULL = Raw(b"null")
looks_like_a_mask = re.compile(rb'\{\s*"|\[\s*\[\s*[-\d]').match
"""Whether a value begins as an RLE or as polygons do. Any other has to be parsed to know if it is empty."""


def defer(value: Any) -> Raw:
    """For the values of a file that `read_json` could not read in the shape asked for."""
    return value if type(value) is Raw else Raw(json.dumps(value).encode())


def parse(text: Raw | bytes, path: Path) -> Any:
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError:  # It refuses NaN.
        try:
            return json.loads(bytes(text))
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}. Write it again.") from error


def pack(values: Iterable[Any]) -> bytes:
    """Values that are text, as one JSON list. It is a copy, so the file's own bytes can be freed."""
    return b"[%b]" % b",".join(values)


@lru_cache(maxsize=2)
def unpack(packed: bytes, path: Path) -> list[Any]:
    """The values, which the caller must not change: an image's truth and results are kept for their digests."""
    return parse(packed, path)
