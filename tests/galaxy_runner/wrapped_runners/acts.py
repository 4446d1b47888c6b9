"""Scenarios that run side by side, on every runner at once, since most of their time is waiting."""

import inspect
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest


@dataclass(eq=False)
class Act:
    """A scenario takes the portal and a runner. At each `yield` it waits for the others and for `direct`.

    That is a generator too: the scenarios take their next step at each of its `yield`s.
    """

    direct: Callable
    scenarios: dict = field(default_factory=dict)

    def scenario(self, function=None, *, only=None, but=()):
        """`only` names the runners that it is for, and `but` those that it is not for."""
        if function is None:
            return lambda function: self.scenario(function, only=only, but=but)
        self.scenarios[function] = only, but
        return function

    def cases(self, runner_names):
        """For `parametrize("case", ...)`."""
        return [
            pytest.param((self, scenario, name), id=f"{self.direct.__name__}-{scenario.__name__}-{name}")
            for scenario, (only, but) in self.scenarios.items()
            for name in runner_names
            if name in (only or runner_names) and name not in but
        ]


class Stage:
    """Plays an act when the first of its tests asks, with all its cases that were selected in that module."""

    def __init__(self, portal):
        self._portal = portal
        self._errors = {}

    def check(self, request, case):
        if case not in self._errors:
            items = [each for each in request.session.items if each.path == request.node.path]
            selected = [each.callspec.params.get("case") for each in items if hasattr(each, "callspec")]
            self._play(case[0], [each for each in selected if each and each[0] is case[0]])
        if error := self._errors[case]:
            raise error

    def _play(self, act, cases):
        playing = {case: self._steps(*case[1:]) for case in cases}

        def step(case):
            threading.current_thread().name = f"{act.direct.__name__}-{case[1].__name__}-{case[2]}"
            with self._noting_errors([case], playing):
                if next(playing[case], "over") == "over":
                    self._errors[case] = None
                    del playing[case]

        with self._noting_errors(cases, playing), ThreadPoolExecutor(len(cases)) as pool:
            for _ in act.direct(self._portal):
                list(pool.map(step, list(playing)))
            assert not playing, "the scenario has more steps than its act"

    def _steps(self, scenario, runner_name):
        steps = scenario(self._portal, self._portal.runners[runner_name])
        if inspect.isgenerator(steps):
            yield from steps

    @contextmanager
    def _noting_errors(self, cases, playing):
        try:
            yield
        except Exception as error:
            for case in cases:
                self._errors.setdefault(case, error)
                playing.pop(case, None)
