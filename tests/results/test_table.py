import csv
import io

from segharness.render.latex import to_latex
from segharness.render.table import PValue, Score, Table, to_csv, to_markdown
from segharness.scores import image_sets

SHEET = Table(
    ["class", "IoU", "p"],
    [
        ("<script>", Score(0.547, 0.523, 0.571), PValue(0.0002)),
        ("=1+1", Score(None), PValue(None)),
        ("[a_b] & c|\n\\x", Score(-0.02, -0.05, 0.01, signed=True), PValue(0.5)),
    ],
    title="50% #1",
)


def test_scores_are_percentages_except_fid_and_kid():
    distances = image_sets.metric_info("inception")
    assert str(Score(0.547, 0.523, 0.571)) == "54.7 [52.3, 57.1]"
    assert str(Score(12.345, info=distances["fid"])) == "12.35"
    assert str(Score(-0.0012, -0.003, 0.001, info=distances["kid"])) == "-0.0012 [-0.0030, 0.0010]"
    assert str(Score(float("nan"), float("nan"), float("nan"))) == "-"


def test_csv_keeps_numbers_and_disarms_formulas():
    assert list(csv.reader(io.StringIO(to_csv(SHEET)))) == [
        ["class", "IoU", "IoU low", "IoU high", "p"],
        ["<script>", "0.547", "0.523", "0.571", "0.0002"],
        ["'=1+1", "", "", "", ""],
        ["[a_b] & c|\n\\x", "-0.02", "-0.05", "0.01", "0.5"],
    ]


def test_latex_escapes_every_special_character():
    text = to_latex([SHEET])
    assert r"\textless{}script\textgreater{} & 54.7 {[}52.3, 57.1{]} & \textless{}0.001 \\" in text
    assert r"{[}a\_b{]} \& c\textbar{} \textbackslash{}x & " in text
    assert r"\caption{50\% \#1.}" in text


def test_markdown_renders_names_as_text():
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render(to_markdown([SHEET, "![x](http://a) *b* <i>"]))
    for text in ("&lt;script&gt;", "=1+1", "[a_b] &amp; c| \\x", "54.7 [52.3, 57.1]", "![x](http://a) *b* &lt;i&gt;"):
        assert f">{text}<" in html
