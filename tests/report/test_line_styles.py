"""Lines in a figure can be told apart, and so can scores on part of the test set."""

from fts_bench.report.render.plots import Line, Panel, line_chart, line_styles


def test_only_one_line_is_dark():
    styles = line_styles([Line("a", "#000000", (), ()), Line("b", "#663300", (), ())])
    assert [style["color"] for style in styles.values()] == ["#000000", "#999933"]


def test_scores_on_a_subset_have_hollow_markers():
    line = Line("a", "#000000", [1, 2, 3], [4, 5, 6], on_subset=[0, 1])
    (ax,) = line_chart([Panel("", "", "", [line])]).axes
    hollow = [drawn for drawn in ax.lines if drawn.get_markerfacecolor() == "white"]
    assert hollow[0].get_xydata().tolist() == [[1, 4], [2, 5]]
