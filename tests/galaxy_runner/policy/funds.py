"""`assess` against a given balance, with no books."""

from types import SimpleNamespace

from accounting.bank import Payer
from galaxy_runner.policy import ClusterView
from galaxy_runner.pricing import Funds, assess


def assessed(request, config, balance, run_times=None, own_holds=0):
    funds = Funds(lambda run, _: config.rates.price([run]), lambda _: balance, lambda _: run_times)
    others = SimpleNamespace(
        is_full_for=lambda _: False,
        held_by=lambda *_: own_holds,
        room_in=lambda purse, *_: purse.balance.available,
    )
    return assess(request, config, ClusterView(), Payer(1, "", "hpc"), funds, others)
