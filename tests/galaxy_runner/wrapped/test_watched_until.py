import time
from types import SimpleNamespace

from galaxy_runner.wrapped.watched_until import WatchedUntil


def test_a_round_that_missed_a_moved_job_does_not_vouch_for_it(make_portal):
    store = make_portal().site.store
    for handler, until in {"old": 100, "new": 500}.items():
        store.report_alive(handler, until)
        store.report_watched(handler, until)
    watched = WatchedUntil(store, "new")

    def stored_after_a_round(began_after):
        watched.note_round(began_after)
        watched.report(600)
        return store.last_watched()["new"]

    before = time.time()
    with watched.adopting(SimpleNamespace(key="moved", handler="old")) as until:
        assert until == store.last_watched()["new"] == stored_after_a_round(time.time()) == 100
    assert stored_after_a_round(before) == 100
    assert stored_after_a_round(time.time() + 1) == 600
    assert watched.inherited() == {"old": 100, "new": 500}
