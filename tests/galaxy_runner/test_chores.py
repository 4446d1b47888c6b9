"""A handler's chores outlast an outage, and do not fill the log with it."""

import threading

from accounting.bank import Unreachable
from galaxy_runner.chores import Chores


def test_a_chore_goes_on_after_failures_and_logs_each_run_of_them_once(caplog):
    chores, is_done = Chores(), threading.Event()
    outages = iter(["first", "still the first", None, "second"])

    def work():
        if outage := next(outages, False):
            raise Unreachable(outage)
        if outage is False:
            chores.stop()
            is_done.set()

    chores._repeat("test", "Sweeping", work, lambda: 0)
    assert is_done.wait(60)
    logged = [each.message for each in caplog.records if each.message.startswith("Sweeping")]
    assert logged == ["Sweeping is put off: first", "Sweeping is put off: second"]
