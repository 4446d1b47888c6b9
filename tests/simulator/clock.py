"""Has the product go by a timeline's clock."""

import threading
import time
from unittest.mock import patch

from accounting.administration import Administration
from accounting.ledger import Ledger
from accounting.people import People

_REAL_TIME = time.time


def clock_patches(timeline):
    def now():
        return timeline.now

    return [
        *(_with_default_clock(owner.__init__, now) for owner in (Administration, Ledger, People)),
        in_this_thread(time, "time", now),
        in_this_thread(time, "monotonic", now),
        in_this_thread(time, "sleep", timeline.sleep),
    ]


def in_this_thread(module, name, simulated):
    """Other tests leave threads behind, which must not take part in the world."""
    real, own = getattr(module, name), threading.get_ident()
    return patch.object(
        module, name, lambda *given: (simulated if threading.get_ident() == own else real)(*given)
    )


def _with_default_clock(constructor, clock):
    """A default of `clock=time.time` was bound when its module was imported."""

    def replaced(default):
        return clock if default is _REAL_TIME else default

    return patch.multiple(
        constructor,
        __defaults__=tuple(map(replaced, constructor.__defaults__ or ())),
        __kwdefaults__={name: replaced(each) for name, each in (constructor.__kwdefaults__ or {}).items()},
    )
