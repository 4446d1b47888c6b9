import threading

from accounting.bank import Unreachable
from galaxy_runner.portal import background_cache
from galaxy_runner.portal.background_cache import BackgroundCache
from tests.galaxy_runner.attempts.harness import wait_for


def test_a_silent_bank_is_asked_once_and_not_waited_for():
    asked, answer = [], threading.Event()

    def ask():
        asked.append(1)
        answer.wait(120)
        return "late"

    cache = BackgroundCache(0.01)
    assert [cache.read("ann", ask) for _ in range(3)] == [(None, False)] * 3
    answer.set()
    assert wait_for(lambda: cache.read("ann", ask)[0], "the answer").value == "late"
    assert len(asked) <= 2  # the second only once the first answer is old


def test_in_an_outage_each_user_gets_their_own_last_answer(mocker):
    def fail():
        raise Unreachable

    mocker.patch.object(background_cache, "_MOST_REUSE_SECONDS", -1)
    cache = BackgroundCache(120)
    reading, is_current = cache.read("ann", lambda: "hers")
    assert (reading.value, is_current) == ("hers", True)
    assert cache.read("ann", fail) == (reading, False)
    assert cache.read("bob", fail) == (None, False)
