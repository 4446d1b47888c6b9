from galaxy_runner.portal.estimate import PastRun, from_others_runs, from_own_runs

HOUR = 3600


def runs(*hours, items=0, is_current=True):
    return [PastRun(round(each * HOUR), items, is_current) for each in hours]


def in_hours(estimate):
    return [credits / HOUR for credits in (estimate.least, estimate.typical, estimate.most)]


def test_one_dear_run_shows_in_the_range_and_not_in_the_typical_cost():
    estimate = from_own_runs(runs(2, 100, 3, items=12))
    assert in_hours(estimate) == [2, 3, 100]
    assert (estimate.runs, estimate.items, estimate.is_per_item) == (3, 12, False)


def test_runs_on_collections_of_different_sizes_are_compared_by_item():
    estimate = from_own_runs([*runs(4, items=2), *runs(30, items=10), *runs(400, items=100)])
    assert in_hours(estimate) == [2, 3, 4]
    assert (estimate.items, estimate.is_per_item) == (None, True)


def test_a_run_without_a_collection_is_not_divided():
    estimate = from_own_runs([*runs(4), *runs(6, items=3)])
    assert (in_hours(estimate), estimate.items, estimate.is_per_item) == ([4, 5, 6], None, False)


def test_other_versions_count_until_this_one_has_a_run():
    earlier = runs(7, 9, is_current=False)
    assert from_own_runs([]) is None
    assert (from_own_runs(earlier).typical, from_own_runs(earlier).is_of_this_version) == (8 * HOUR, False)
    assert in_hours(from_own_runs(earlier + runs(1))) == [1, 1, 1]


def test_other_users_runs_give_away_no_extreme_no_exact_cost_and_no_size():
    assert from_others_runs(runs(1, 2, 3, 4)) is None
    estimate = from_others_runs(runs(0.1, 12.34, 23.45, 345.6, 9000, items=10))
    assert in_hours(estimate) == [1.2, 2.3, 35]
    assert (estimate.runs, estimate.items, estimate.is_per_item) == (5, None, True)


def test_few_other_users_of_this_version_are_never_singled_out():
    estimate = from_others_runs(runs(50) + runs(1, 2, 3, 4, is_current=False))
    assert (in_hours(estimate), estimate.is_of_this_version) == ([2, 3, 4], False)
