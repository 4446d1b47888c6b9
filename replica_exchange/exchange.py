"""The exchange as pure functions. A rung is a place on the ladder of temperatures, 0 being the coldest."""

import math
import random
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

GAS_CONSTANT_KJ_PER_MOL_K = 0.008314462618


class Trial(NamedTuple):
    """One try at a swap between this rung and the next."""

    rung: int
    accepted: bool


def log_odds(cold_kelvin: float, hot_kelvin: float, cold_kj_per_mol: float, hot_kj_per_mol: float) -> float:
    """How much likelier two configurations are once swapped, from their potential energies."""
    return (1 / cold_kelvin - 1 / hot_kelvin) * (cold_kj_per_mol - hot_kj_per_mol) / GAS_CONSTANT_KJ_PER_MOL_K


def try_swaps(
    ladder_kelvin: Sequence[float],
    energies_by_rung: Mapping[int, float],
    fresh_rungs: Collection[int],
    round_number: int,
    seed: int,
) -> list[Trial]:
    """Metropolis trials of the even pairs in odd rounds, and of the odd pairs in even rounds.

    A replica that sat the round out has not moved, so its last energy still holds.
    """
    chance = random.Random(f"exchange {seed} {round_number}")
    trials = []
    for cold in range((round_number - 1) % 2, len(ladder_kelvin) - 1, 2):
        hot = cold + 1
        if (
            cold in energies_by_rung
            and hot in energies_by_rung
            and (cold in fresh_rungs or hot in fresh_rungs)
        ):
            odds = log_odds(
                ladder_kelvin[cold], ladder_kelvin[hot], energies_by_rung[cold], energies_by_rung[hot]
            )
            trials.append(Trial(cold, chance.random() < math.exp(min(odds, 0))))
    return trials


def after_swaps(rungs: Sequence[int], trials: Sequence[Trial]) -> list[int]:
    """Each replica's new rung."""
    moves = {trial.rung + up: trial.rung + 1 - up for trial in trials if trial.accepted for up in (0, 1)}
    return [moves.get(rung, rung) for rung in rungs]


def velocity_scale(old_kelvin: float, new_kelvin: float) -> float:
    return math.sqrt(new_kelvin / old_kelvin)


def rungs_to_sample(samples_by_rung: Sequence[int], count: int) -> set[int]:
    """The least sampled: a window of neighbours that moves up the ladder, whatever the energies."""
    return set(sorted(range(len(samples_by_rung)), key=samples_by_rung.__getitem__)[:count])


def segment_seed(seed: int, round_number: int, replica: int, failures: int) -> int:
    """Never 0, which engines take for "any". A retry gets another, or it would fail in the same way."""
    return random.Random(f"segment {seed} {round_number} {replica} {failures}").randrange(1, 2**31)
