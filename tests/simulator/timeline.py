"""Simulated time, and the processes that take turns in it. Nothing here waits or runs in parallel."""

import heapq
import itertools
from functools import partial

from greenlet import getcurrent, greenlet

START = 1_700_000_000.0


class Killed(BaseException):
    """Unwinds a thread of a dead process. It is no Exception, so the product cannot catch it."""


class Process:
    """Threads that die together."""

    def __init__(self, name):
        self.name = name
        self.is_alive = True


class Timeline:
    """A queue of events. A thread is a greenlet, which runs undisturbed until it sleeps or waits."""

    def __init__(self):
        self.now = START
        self._events = []
        self._order = itertools.count()
        self._threads = {}
        self._main = getcurrent()

    @property
    def process(self):
        """The one that is running. None within a plain event."""
        return self._threads.get(getcurrent())

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), partial(action, *arguments)))

    def start_thread(self, process, work, *arguments):
        def run():
            try:
                if process.is_alive:
                    work(*arguments)
            except Killed:
                pass
            finally:
                del self._threads[thread]

        thread = greenlet(run, parent=self._main)
        self._threads[thread] = process
        self.after(0, thread.switch)

    def sleep(self, seconds):
        self.after(seconds, getcurrent().switch)
        self.suspend()

    def suspend(self):
        """Until an event switches back to this thread."""
        process = self.process
        if process.is_alive:
            self._main.switch()
        if not process.is_alive:
            raise Killed

    def run_for(self, seconds):
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = until

    def kill_all(self):
        for process in self._threads.values():
            process.is_alive = False
        for thread in list(self._threads):
            thread.switch()


class Lock:
    """Stands in for a `threading.Lock` that the product holds while it waits for the database."""

    def __init__(self, timeline):
        self._timeline = timeline
        self._is_held = False
        self._waiting = []

    def __enter__(self):
        while self._is_held:
            self._waiting.append(getcurrent())
            self._timeline.suspend()
        self._is_held = True

    def __exit__(self, *_):
        self._is_held = False
        while self._waiting:
            self._timeline.after(0, self._waiting.pop(0).switch)
