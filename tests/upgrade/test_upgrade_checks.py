"""The upgrade's checks can fail."""

import pytest

from tests.upgrade.checks import changes, wrong_charges


@pytest.mark.parametrize(
    ("new", "count"),
    [
        ({"rows": [{"used": 5, "more": 1}]}, 0),
        ({"rows": [{"used": 6}]}, 1),
        ({"rows": [{}]}, 1),
        ({"rows": [{"used": 5}, {"used": 5}]}, 1),
    ],
)
def test_a_figure_may_only_gain_neighbours(new, count):
    assert len(list(changes({"rows": [{"used": 5}]}, new, "usage"))) == count


@pytest.mark.parametrize(
    ("expected", "paid", "count"),
    [({"7": ("alpha", 5)}, paid, count) for paid, count in [([5], 0), ([], 1), ([4], 1), ([5, 5], 1)]]
    + [({}, [5], 1)],
)
def test_a_job_pays_once_what_it_used(expected, paid, count):
    lines = [{"kind": "charge", "key": "a", "project": "alpha", "credits": -credits} for credits in paid]
    figures = {
        "jobs --all": {"jobs": [{"key": "a", "slurm_job_id": "7"}]},
        "statement": {"lines": lines},
        "holds": {"holds": []},
    }
    assert len(list(wrong_charges(expected, figures))) == count
