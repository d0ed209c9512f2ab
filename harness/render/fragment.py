"""Text and tables as HTML inside someone else's page, such as a notebook. It brings no script and no style sheet."""

from collections.abc import Iterable, Sequence
from html import escape

from .formatting import printable
from .table import Table

_MAX_ROWS = 60
_MAX_WARNINGS = 20
# Jupyter would otherwise typeset what lies between two dollar signs. These are MathJax 2's and 3's names.
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"


def _element(tag: str, text: str, attributes: str = "") -> str:
    return f"<{tag}{attributes}>{escape(printable(text))}</{tag}>"


def _row(tag: str, texts: Sequence[str], text_columns: int) -> str:
    cells = [
        _element(tag, text, f' style="text-align:{"left" if column < text_columns else "right"}"')
        for column, text in enumerate(texts)
    ]
    return f"<tr>{''.join(cells)}</tr>"


def _table(table: Table) -> str:
    header, *rows = table.texts()
    body = "".join(_row("td", row, table.left) for row in rows[:_MAX_ROWS])
    caption = _element("caption", table.title) if table.title else ""
    parts = [f"<table>{caption}<thead>{_row('th', header, table.left)}</thead><tbody>{body}</tbody></table>"]
    if len(rows) > _MAX_ROWS:
        parts.append(_element("p", f"The first {_MAX_ROWS} of {len(rows):,} rows are shown."))
    if table.note:
        parts.append(_element("p", table.note))
    return "".join(parts)


def render_fragment(title: str, blocks: Iterable[Table | str], warnings: Sequence[str] = ()) -> str:
    """All text is escaped."""
    parts = [_element("h4", title)]
    parts += [_table(block) if isinstance(block, Table) else _element("p", block) for block in blocks]
    parts += [_element("p", f"Warning: {warning}") for warning in warnings[:_MAX_WARNINGS]]
    if len(warnings) > _MAX_WARNINGS:
        parts.append(_element("p", f"The first {_MAX_WARNINGS} of {len(warnings):,} warnings are shown."))
    return "\n".join([f'<div class="{_NO_MATHJAX}">', *parts, "</div>"])
