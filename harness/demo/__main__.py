"""`python -m segharness.demo reef|aerial|landcover|mushrooms DIR` draws a demo dataset."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from ..errors import UserError
from .aerial import draw_aerial
from .folder import NOTICE
from .landcover import draw_landcover, draw_synthetic_pairs
from .mushrooms import draw_real_beds, draw_synthetic_beds
from .reef import draw_reef

# For each demo, its folders under DIR and what draws them.
DEMOS: dict[str, dict[str, Callable[[Path], Path]]] = {
    "reef": {".": draw_reef},
    "aerial": {".": draw_aerial},
    "landcover": {"real": draw_landcover, "synthetic": draw_synthetic_pairs},
    "mushrooms": {"synwbm": draw_synthetic_beds, "m18k": draw_real_beds},
}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m segharness.demo", description="Draw a demo dataset.")
    parser.add_argument("demo", choices=DEMOS)
    parser.add_argument("folder", type=Path, metavar="DIR", help="data drawn there earlier is kept as it is")
    options = parser.parse_args(arguments)
    try:
        roots = [draw(options.folder / name) for name, draw in DEMOS[options.demo].items()]
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 2
    print(f"The {options.demo} demo data is in {' and '.join(map(str, roots))}. {NOTICE}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
