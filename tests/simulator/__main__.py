"""`make simulate`: plays worlds on every core until one fails or enough attempts have been made."""

import argparse
import gc
import itertools
import logging
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from tests.simulator.summary import Summary, describe_failure, world_seeds
from tests.simulator.world import JOBS, World, simulate

_WORLDS_PER_BATCH = 100


def run(seed, attempts):
    summary, seeds, began_at = Summary(), world_seeds(seed), time.monotonic()
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        while summary.attempts < attempts:
            worlds = min(_WORLDS_PER_BATCH, (attempts - summary.attempts) // JOBS + 1)
            for result in pool.map(simulate, itertools.islice(seeds, worlds)):
                if result.problems:
                    print(describe_failure(result))
                    pool.shutdown(cancel_futures=True)
                    return 1
                summary.add(result)
            print(f"{summary.attempts:,} attempts after {time.monotonic() - began_at:.0f} s", flush=True)
    print(summary, *summary.problems or ["Clean."], sep="\n")
    return int(bool(summary.problems))


def replay(seed, shows_trace):
    world = World(seed)
    world.play()
    result = world.result()
    if shows_trace:
        print(*world.trace.events, sep="\n")
    print(describe_failure(result) if result.problems else f"World {seed} is clean (trace {result.digest}).")
    return int(bool(result.problems))


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulator")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--attempts", type=int, default=100_000)
    parser.add_argument("--world", type=int, nargs="+", help="replay these worlds alone")
    parser.add_argument("--trace", action="store_true", help="with --world, print all that happened")
    arguments = parser.parse_args()
    logging.getLogger().setLevel(logging.ERROR)  # Galaxy, once imported, logs everything
    gc.freeze()  # or each collection would walk all of Galaxy
    if arguments.world:
        return max(replay(seed, arguments.trace) for seed in arguments.world)
    return run(arguments.seed, arguments.attempts)


if __name__ == "__main__":
    sys.exit(main())
