"""A report's lists: rounding does not order equal entries, and a cut says what it leaves out."""

import numpy as np

from rlbias_core.diagnose import diagnose_q
from rlbias_core.diagnose.q_report import shortlist
from rlbias_core.diagnose.report import largest_first, ranks
from rlbias_core.mdp import Transitions
from rlbias_core.value import linear_q


def report_on_star(points):
    """Baird's star, with any number of outer states."""
    features = np.column_stack([np.diag([2.0] * points + [1]), [1] * points + [2]])
    zeros = np.zeros(points + 1)
    batch = Transitions(features, zeros, zeros, features[[points] * (points + 1)], zeros)
    return diagnose_q(linear_q(batch, np.zeros(points + 2)), batch, 0.99, probes=3)


def test_values_that_differ_by_rounding_share_a_rank_and_keep_their_order():
    values = np.array([1.0, -3.0, 1 + 1e-12, 2.0, 0.0, -3 + 1e-12, 0.0])
    assert ranks(values).tolist() == [1, 3, 1, 0, 2, 3, 2]
    assert largest_first(values).tolist() == [3, 0, 2, 4, 6, 1, 5]
    assert largest_first(np.array([])).tolist() == []


def test_a_cut_counts_the_rest_and_the_ties_that_it_splits():
    values = np.array([3.0, 2, 2, 1])
    assert shortlist("abcd", values, 4) == "a, b, c, d"
    assert shortlist("abcd", values, 3) == "a, b, c and 1 more"
    assert shortlist("abcd", values, 2) == "a, b and 2 more (1 tied with the last named)"


def test_bairds_six_equal_rows_are_all_named_in_order():
    text = " ".join(str(report_on_star(6)).split())
    assert "growth comes from transitions 0, 1, 2, 3, 4, 5." in text
    assert "+0.479, +0.0444, -1.14 and 4 more (4 tied with the last named)" in text


def test_the_run_ahead_finds_the_same_equal_rows():
    for points in (6, 12):
        assert sorted(report_on_star(points).forecast.drivers) == list(range(points))


def test_more_equal_rows_than_are_named_are_said_to_tie():
    text = " ".join(report_on_star(12).reading)
    assert "from transitions 0, 1, 2, 3, 4, 5, 6, 7 and 4 more (4 tied with the last named)." in text


def test_the_bars_keep_equal_rows_in_order_and_count_those_left_out():
    def labels(report):
        return [label.get_text() for label in report.figure().axes[1].get_yticklabels()]

    assert labels(report_on_star(6)) == [str(row) for row in range(7)]
    assert labels(report_on_star(12))[6:] == ["6", "3 more (3 tied)", "10", "11", "12"]
