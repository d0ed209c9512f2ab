"""Sentences, numbers and axes that a reader could take for something else."""

import re
from dataclasses import replace
from math import nan

import numpy as np
import pytest

from segharness.analysis.comparison import compare_settings
from segharness.analysis.comparison_figures import image_score_plots
from segharness.analysis.comparison_files import WRITERS
from segharness.analysis.comparison_tables import contrast_notes, method_notes
from segharness.analysis.robustness.comparison import ModelScores, RobustnessComparison, RobustnessContrast
from segharness.analysis.settings import Setting
from segharness.analysis.training_curves import _plots as training_plots
from segharness.analysis.verdict import Evidence, verdict
from segharness.render.figures import draw_figure
from segharness.render.formatting import percent, score_text
from segharness.render.page import Page, Section, render_page
from segharness.render.table import Score, Table, cell_text
from segharness.results.run import Run
from segharness.schema import MetricInfo
from segharness.scores.differences import Difference
from segharness.scores.paired import holm
from segharness.tasks.semantic.plots import coverage_plot
from tests.results.runs import simulated


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folders = simulated(tmp_path_factory.mktemp("runs"), (-0.5, 0.5, -0.2, 1.5), images=12, classes=3, sites=2)
    return [Run.load(folder) for folder in folders]


def test_with_seeds_the_tile_has_the_interval_over_seeds(runs, tmp_path):
    comparison = compare_settings([Setting("a", runs[:2]), Setting("b", runs[2:])])
    row, (low, high) = comparison.contrasts[0].rows[0], comparison.contrasts[0].seed_interval
    WRITERS["html"][1](tmp_path / "page.html", [comparison])
    tile = (tmp_path / "page.html").read_text().split('<div class="card">')[1]
    assert f'"interval">[{100 * low:+.2f}, {100 * high:+.2f}]' in tile
    assert f"over seeds. For just these runs, over images: [{100 * row.low:+.2f}, {100 * row.high:+.2f}]" in tile
    assert f"over seeds: {100 * low:+.2f} to {100 * high:+.2f}" in comparison.verdict


def test_no_evidence_never_stands_unexplained_beside_an_interval_that_excludes_0():
    def said(low, p_value, p_holm, seeds=(nan, nan)):
        row = Difference("headline", "miou", 0.02, low, 0.04, p_value, p_holm)
        return verdict("b", "a", Evidence(row, 50, MetricInfo("mIoU"), None, seeds))

    assert re.search("no evidence.*p is corrected .*, and the interval is not", said(0.001, 0.03, 0.09))
    assert re.search("only weak evidence.*does not confirm", said(0.001, 0.06, 0.06))
    assert re.search("no evidence.*over seeds excludes 0, but it is not corrected", said(-0.01, 0.3, 0.3, (0.01, 0.03)))
    assert said(-0.01, 0.3, 0.6).endswith("p = 0.600).")
    assert said(0.001, 0.01, 0.03).startswith("b is better")


def test_nor_does_it_in_a_comparison_of_robustness():
    gap = {"baseline_value": 0.5, "value": 0.6, "delta": {"value": 0.1, "low": 0.01, "high": 0.19}, "p_holm": 0.08}
    contrast = RobustnessContrast("b", {"rpc": gap, "mpc": gap}, {}, {})
    comparison = RobustnessComparison("miou", MetricInfo(), None, 50, [ModelScores("a", None, {})], [contrast], [])
    assert comparison.verdict.count("p is corrected for multiple comparisons, and the interval is not") == 2


def test_the_footnote_names_the_families_that_were_corrected(runs):
    comparison = compare_settings([Setting(name, [run]) for name, run in zip("abc", runs, strict=False)])
    assert (
        "Overall mIoU is corrected across the 2 comparisons. Within each comparison, the correction applies separately "
        "to: the other overall scores, shown or not; the frequency groups; IoU by class; mIoU by site."
    ) in list(method_notes(comparison))
    families = [[contrast.rows[0] for contrast in comparison.contrasts]]
    families += [comparison.contrasts[0].family(name) for name in ("overall", "frequency", "class", "slice")]
    for family in families:
        np.testing.assert_array_equal([row.p_holm for row in family], holm([row.p_value for row in family]))
    contrast = replace(comparison.contrasts[0], protocol_differences=['precision ("32-true" against "16-mixed")'])
    assert "number format (" in next(contrast_notes(comparison, contrast))


def test_what_rounds_to_zero_has_no_sign():
    for info in (MetricInfo(), MetricInfo(unit="m")):
        assert str(Score(-1e-6, -1e-5, 1e-5, info, digits=2, signed=True)) == "0.00 [0.00, 0.00]"
        assert score_text(info, -1e-6, 2) == "0.00"
    assert (percent(-1e-6), cell_text(-0.0)) == ("0.0", "0")


def test_an_axis_of_differences_has_the_unit_of_its_score():
    table = Table(["score", "difference"], [["error", Score(-2.5, info=MetricInfo(unit="m"), signed=True)]], bar=1)
    assert "<span>-2.50</span><span>0</span><span>+2.50</span>" in render_page(Page("", [Section("", [table])]))


def test_no_axis_of_a_score_leaves_0_to_100(runs):
    (columns,) = image_score_plots(runs[0].results, "ab", [np.array([0, 1.0])] * 2)
    coverage = coverage_plot({"calibration": {"curve": {"coverage": [0.5, 1], "accuracy": [1, 0]}}})
    curves = {"train": [], "val": [{"step": 1, "score": 0}, {"step": 2, "score": 1}]}
    (validation,) = training_plots(curves, {"training": {"selected_by": "miou", "settings": {}, "step": 2}})
    for picture in (columns.blocks[0], coverage, validation):
        (axes,) = draw_figure(picture.drawing, (5, 4)).axes
        assert axes.get_ylim() == (0, 100)
        assert axes.get_xlim()[0] == 0
