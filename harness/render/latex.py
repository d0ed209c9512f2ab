"""Tables and figures as LaTeX fragments that fit a two-column page.

A table gets the roomiest layout that fits. One that is still too wide is cut into bands of columns, one below the
other, and one that is too tall goes on in further floats.
"""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from .latex_text import latex_prose, latex_text, stand_ins, text_width
from .table import Score, Table, cell_text

# In points, of the standard `article` class with `twocolumn`, less 2% as the widths are estimates.
_COLUMN_WIDTH, _PAGE_WIDTH, _PAGE_HEIGHT = 224, 459, 530
_FONTS = {"small": (9.25, 11), "footnotesize": (8.5, 9.5), "scriptsize": (8, 8)}
"""The width of an em, and the height of a line."""
_TINY_EM, _CAPTION_EM, _CAPTION_LINE = 6.8, 10, 12
_BOLD_FACTOR, _MAX_PADDING = 1.15, 6
_NAME_LINE, _HEADING_LINE = 42, 18
"""The characters after which text is wrapped."""
_MAX_WAITING_FLOATS = 16
"""LaTeX stops with an error when too many floats wait for a page."""


@dataclass(frozen=True)
class _Layout:
    width: int
    font: str
    padding: float
    stacked: bool = False
    """Whether an interval or a standard deviation stands below its score."""
    upright: bool = False
    """Whether the headings are turned by 90 degrees."""


_LAYOUTS = (
    _Layout(_COLUMN_WIDTH, "small", 5),
    _Layout(_COLUMN_WIDTH, "footnotesize", 3),
    _Layout(_PAGE_WIDTH, "small", 5),
    _Layout(_PAGE_WIDTH, "footnotesize", 3),
    _Layout(_PAGE_WIDTH, "footnotesize", 4, stacked=True),
    _Layout(_PAGE_WIDTH, "footnotesize", 3, stacked=True, upright=True),
    _Layout(_PAGE_WIDTH, "scriptsize", 3, stacked=True, upright=True),
)


@dataclass(frozen=True)
class _Box:
    """A cell's LaTeX, and its estimated size in points."""

    code: str = ""
    width: float = 0
    height: float = 0


def _lines(lines: Sequence[str], alignment: str, anchor: str) -> str:
    if len(lines) < 2:
        return "".join(lines)
    body = r"\\".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{alignment}@{{}}}}{body}\end{{tabular}}"


def _text_box(text: str, layout: _Layout, line_length: int, alignment: str, anchor: str) -> _Box:
    em, line_height = _FONTS[layout.font]
    # A footnote's mark stays with its word.
    lines = [line.replace("\xa0", " ") for line in textwrap.wrap(text.replace(" †", "\xa0†"), line_length)] or [""]
    code = _lines([latex_text(line) for line in lines], alignment, anchor)
    return _Box(code, em * max(map(text_width, lines)), line_height * len(lines))


def _heading_box(text: str, layout: _Layout, is_text: bool) -> _Box:
    if is_text:
        return _text_box(text, layout, _NAME_LINE, "l", "b")
    if not layout.upright:
        return _text_box(text, layout, _HEADING_LINE, "r", "b")
    box = _text_box(text, layout, _HEADING_LINE, "l", "b")
    return _Box(rf"\rotatebox{{90}}{{{box.code}}}", box.height, box.width)


def _score_box(score: Score, layout: _Layout, longest_spread: int | None) -> _Box:
    """With `longest_spread`, in characters, the numbers of a column line up and leave room for a mark."""
    em, line_height = _FONTS[layout.font]
    code, width = latex_text(score.number), em * text_width(score.number)
    if score.bold:
        code, width = rf"\textbf{{{code}}}", width * _BOLD_FACTOR
    if score.mark:
        code += rf"\rlap{{\textsuperscript{{{latex_text(score.mark)}}}}}"
    spread = score.uncertainty
    if not spread:
        return _Box(code, width, line_height)
    if layout.stacked:
        spread = spread.replace(" ", "")
        # It is nearer to its own score than to the next row's.
        code = _lines([code, rf"\noalign{{\vskip-2pt}}\tiny {latex_text(spread)}\rule[-5pt]{{0pt}}{{0pt}}"], "r", "t")
        return _Box(code, max(width, _TINY_EM * text_width(spread)), 2 * line_height + 1)
    if longest_spread is None:
        return _Box(f"{code} {latex_text(spread)}", width + em * text_width(f" {spread}"), line_height)
    filler = "0" * (longest_spread - len(spread))
    code += r"\hspace{1em}" + latex_text(spread) + (rf"\hphantom{{{filler}}}" if filler else "")
    return _Box(code, width + em * (1 + text_width(spread + filler)), line_height)


def _columns(table: Table, layout: _Layout) -> list[list[_Box]]:
    """Each begins with its heading."""
    is_ranked = any(isinstance(cell, Score) and cell.bold for row in table.rows for cell in row)
    columns = []
    for index, (heading, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        is_text = index < table.left
        longest_spread = max((len(cell.uncertainty) for cell in cells if isinstance(cell, Score)), default=0)
        boxes = [_heading_box(cell_text(heading), layout, is_text)]
        for cell in cells:
            if isinstance(cell, Score):
                boxes.append(_score_box(cell, layout, longest_spread if is_ranked else None))
            else:
                boxes.append(_text_box(cell_text(cell), layout, _NAME_LINE, "l" if is_text else "r", "t"))
        columns.append(boxes)
    return columns


_Band = list[Sequence[_Box]]
"""Rows, of which the first is the header."""


def _bands(table: Table, layout: _Layout) -> list[_Band]:
    """The fewest bands that fit the width. Each repeats the columns of text."""
    columns = _columns(table, layout)
    names, numbers = columns[: table.left], columns[table.left :]
    if not numbers:
        return [list(zip(*names, strict=True))]
    widths = [max(box.width for box in column) + 2 * layout.padding for column in columns]
    name_width, number_widths = sum(widths[: table.left]), widths[table.left :]
    for band_count in count(1):
        per_band = math.ceil(len(numbers) / band_count)
        # The bands share one grid, so a column is as wide as its widest in any band.
        width = name_width + sum(max(number_widths[position::per_band]) for position in range(per_band))
        if width <= layout.width or per_band == 1:
            break
    numbers += [[_Box()] * len(numbers[0])] * (-len(numbers) % per_band)
    starts = range(0, len(numbers), per_band)
    return [list(zip(*names, *numbers[start : start + per_band], strict=True)) for start in starts]


def _height(row: Sequence[_Box]) -> float:
    return max(box.height for box in row)


def _width(bands: Sequence[_Band], layout: _Layout) -> float:
    columns = zip(*(row for band in bands for row in band), strict=True)
    return sum(max(box.width for box in column) + 2 * layout.padding for column in columns)


def _pages(bands: Sequence[_Band], caption_height: float) -> list[list[_Band]]:
    """The bands of each float. A band is split only if it is taller than a page."""
    rules_height = 12
    pages: list[list[_Band]] = [[]]
    room = _PAGE_HEIGHT - caption_height
    for header, *rows in bands:
        if pages[-1] and rules_height + sum(map(_height, [header, *rows])) > room:
            pages.append([])
            room = _PAGE_HEIGHT - 3 * _CAPTION_LINE
        pages[-1].append([header])
        room -= rules_height + _height(header)
        for row in rows:
            if _height(row) > room and len(pages[-1][-1]) > 1:
                pages.append([[header]])
                room = _PAGE_HEIGHT - 3 * _CAPTION_LINE - rules_height - _height(header)
            pages[-1][-1].append(row)
            room -= _height(row)
    return pages


def _tabular(bands: Sequence[_Band], text_columns: int) -> str:
    alignments = "l" * text_columns + "r" * (len(bands[0][0]) - text_columns)
    lines = [rf"\begin{{tabular}}{{{alignments}}}"]
    for band in bands:
        header, *rows = (" & ".join(box.code for box in row) + r" \\" for row in band)
        lines += [r"\toprule" if band is bands[0] else r"\midrule[\heavyrulewidth]", header, r"\midrule", *rows]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])


def _floats(table: Table, label: str, has_graphicx: bool) -> Iterator[str]:
    caption = " ".join(filter(None, [table.title and f"{table.title}.", table.note]))

    def pages(layout: _Layout, bands: Sequence[_Band]) -> list[list[_Band]]:
        return _pages(bands, _CAPTION_LINE * (2 + _CAPTION_EM * text_width(caption) // layout.width))

    def drawbacks(layout: _Layout, bands: Sequence[_Band]) -> tuple[bool, int, int]:
        # Only a table in bands gets smaller type to save a float. A long list may go on.
        return _width(bands, layout) > layout.width, len(bands), len(pages(layout, bands)) if len(bands) > 1 else 1

    candidates = [(layout, _bands(table, layout)) for layout in _LAYOUTS if has_graphicx or not layout.upright]
    layout, bands = min(candidates, key=lambda pair: drawbacks(*pair))
    environment = "table" if layout.width == _COLUMN_WIDTH else "table*"
    padding = layout.padding
    if has_graphicx:
        spare_per_side = (layout.width - _width(bands, layout)) / (2 * len(bands[0][0]))
        padding = round(min(padding + max(spare_per_side, 0), _MAX_PADDING), 1)
    for number, page in enumerate(pages(layout, bands)):
        lines = [rf"\begin{{{environment}}}", r"\centering"]
        if number > 0 and caption:
            lines += [r"\addtocounter{table}{-1}", r"\caption[]{Continued.}"]
        elif caption:
            lines.append(rf"\caption{{{latex_prose(caption)}}}" + (rf"\label{{{label}}}" if label else ""))
        lines.append(rf"\smallskip\{layout.font}\setlength{{\tabcolsep}}{{{padding}pt}}")
        if not has_graphicx:
            lines.append(r"\providecommand{\resizebox}[3]{#3}")
        # On a narrower page than the one that was planned for, the table shrinks.
        lines.append(r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%")
        lines.append(_tabular(page, table.left) + "}")
        yield "\n".join([*lines, rf"\end{{{environment}}}"])


def _fragment(packages: str, parts: Iterable[str], comments: Sequence[str] = ()) -> str:
    body, waiting_floats = [], 0
    for part in parts:
        if part.startswith((r"\begin{table", r"\begin{figure")):
            if waiting_floats == _MAX_WAITING_FLOATS:
                body.append(r"\clearpage")
                waiting_floats = 0
            waiting_floats += 1
        body.append(part)
    head = [rf"% Needs \usepackage{{{packages}}}.", *(f"% {cell_text(comment)}" for comment in comments)]
    return "\n\n".join(["\n".join([*head, *stand_ins("".join(body))]), *body]) + "\n"


def to_latex(blocks: Iterable[Table | str]) -> str:
    """Render tables, for the booktabs package alone, and paragraphs of plain text."""
    parts: list[str] = []
    for block in blocks:
        if isinstance(block, str):
            parts.append(rf"{{\raggedright {latex_prose(block)}\par}}\smallskip")
        else:
            parts += _floats(block, "", has_graphicx=False)
    return _fragment("booktabs", parts)


def table_to_latex(table: Table, label: str, comments: Sequence[str] = ()) -> str:
    """One table for a paper. It may turn its headings, which takes the graphicx package."""
    return _fragment("booktabs,graphicx", _floats(table, label, has_graphicx=True), comments)


@dataclass(frozen=True)
class FigureFile:
    path: str
    """Relative to the fragment, and free of characters that are special to LaTeX."""
    caption: str
    label: str
    spans_page: bool


_MAX_WAITING_FIGURES = 24
"""LaTeX stops when 52 floats wait for a place, and the paper has its own."""


def figures_to_latex(figures: Iterable[FigureFile]) -> str:
    parts = []
    # LaTeX looks for pictures beside the main file, and not beside the fragment.
    folder = r"\ifx\CurrentFilePath\empty\else\CurrentFilePath/\fi"
    for number, figure in enumerate(figures):
        if number and number % _MAX_WAITING_FIGURES == 0:
            parts.append(r"\clearpage")
        environment = "figure*" if figure.spans_page else "figure"
        lines = [
            rf"\begin{{{environment}}}",
            r"\centering",
            rf"\includegraphics[width=\linewidth,height=.8\textheight,keepaspectratio]{{{folder} {figure.path}}}",
            rf"\caption{{{latex_prose(figure.caption)}}}\label{{{figure.label}}}",
            rf"\end{{{environment}}}",
        ]
        parts.append("\n".join(lines))
    return _fragment("graphicx", parts)
