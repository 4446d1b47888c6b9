"""Many handlers at once."""

import multiprocessing
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from accounting.bank import InsufficientFunds
from accounting.ledger import AccountRef
from tests.accounting.harness import ADMIN, HOUR, account, run
from tests.services.waiting import PATIENCE_SECONDS


def race_processes(count, work):
    """Forked, with the parent's connections open, as under a preforking server."""
    context = multiprocessing.get_context("fork")
    barrier, results = context.Barrier(count), context.Queue()

    def child(number):
        barrier.wait(PATIENCE_SECONDS)
        try:
            results.put(work(number))
        except Exception as error:
            results.put(type(error).__name__)

    processes = [context.Process(target=child, args=(number,), daemon=True) for number in range(count)]
    for process in processes:
        process.start()
    outcomes = Counter(results.get(timeout=PATIENCE_SECONDS) for _ in processes)
    for process in processes:
        process.join(PATIENCE_SECONDS)
    return outcomes


def race_threads(count, work):
    barrier = threading.Barrier(count)

    def racer(number):
        barrier.wait(PATIENCE_SECONDS)
        return work(number)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(racer, range(count)))


def test_32_processes_racing_for_5_jobs_worth_get_exactly_5(site):
    payer = site.add_project("alpha", 500)
    outcomes = race_processes(32, lambda number: site.bank.hold(f"job-{number}", payer, run(100)).state.value)
    assert outcomes == {"held": 5, "InsufficientFunds": 27}
    assert site.figures(payer) == (500, 500, 0)


def test_racing_growths_and_holds_take_all_that_there_is_and_no_more(site):
    payer = site.add_project("alpha", 1000)
    for number in range(8):
        site.bank.hold(f"job-{number}", payer, run(10))

    def work(number):
        if number >= 16:
            return site.bank.hold(f"job-{number}", payer, run(100)).state.value
        return site.bank.grow(f"job-{number % 8}", 150 + number).state.value

    assert race_processes(24, work).keys() <= {"held", "InsufficientFunds"}
    assert site.figures(payer) == (1000, 1000, 0)
    assert sum(hold.held_seconds for hold in site.bank.open_holds()) == 1000


def test_growth_on_an_account_that_its_payer_has_lost_takes_turns_with_the_others(site):
    payer, colleague = site.add_project("alpha", 500), site.payer(name="colleague")
    site.admin.projects.add_members("alpha", [colleague.user_id], ADMIN)
    for number in range(8):
        site.bank.hold(f"job-{number}", payer if number else colleague, run(10))
    site.remove_member(payer)
    assert sum(race_threads(8, lambda number: site.bank.grow(f"job-{number}", 200).held_seconds)) == 500


def test_growth_that_races_the_charge_leaves_nothing_held(site):
    payer = site.add_project("alpha", 1000)
    site.bank.hold("job", payer, run(10))
    race_threads(8, lambda n: site.bank.charge("job", [run(70)]) if n == 4 else site.bank.grow("job", 20 * n))
    assert site.figures(payer) == (930, 0, 930)


def test_of_two_60_hour_jobs_on_100_hours_one_is_admitted(site):
    """https://github.com/galaxyproject/galaxy/issues/4335"""
    payer = site.add_project("alpha", 100 * HOUR)
    outcomes = race_processes(
        2, lambda number: site.bank.hold(f"job-{number}", payer, run(60 * HOUR)).state.value
    )
    assert outcomes == {"held": 1, "InsufficientFunds": 1}


def test_the_same_calls_at_once_take_effect_once(site):
    payer = site.add_project("alpha", 100)
    for step in (
        lambda _: site.bank.hold("job", payer, run(30)),
        lambda _: site.bank.grow("job", 60),
        lambda _: site.bank.charge("job", [run(70)]),
        lambda _: site.bank.refund("job", "refund", 10, ADMIN),
    ):
        assert len(set(race_threads(8, step))) == 1
    assert (
        sum(
            race_threads(
                8, lambda _: not site.admin.treasury.deposit(AccountRef("alpha"), 5, ADMIN, key="k").is_repeat
            )
        )
        == 1
    )
    assert site.figures(payer) == (45, 0, 45)


def test_first_jobs_at_once_make_one_user_and_one_allowance(site):
    site.configure(starter_hours=1)
    assert len(set(race_threads(8, lambda _: site.people.identify(account(7, "member@example.org"))))) == 1
    payer = site.payer("default")
    race_threads(8, lambda number: site.bank.hold(f"job-{number}", payer, run(100)))
    assert site.figures(payer) == (HOUR, 800, HOUR - 800)


def test_mixed_work_on_shared_accounts_does_not_deadlock(site):
    site.configure(starter_hours=1)
    payers = [site.add_project("alpha", 2000), site.add_project("default", 2000)]
    shared = [AccountRef("alpha"), AccountRef("default")]
    site.admin.accounts.set_access(shared[1], "alpha", payers[0].user_id, True, ADMIN)
    site.admin.accounts.set_access(shared[0], "default", payers[0].user_id, True, ADMIN)

    def work(number):
        chance, spent = random.Random(number), 0
        for step in range(8):
            key = f"job-{number}-{step}"
            try:
                site.admin.treasury.transfer(*chance.sample(shared, 2), 50, ADMIN, key=key)
                site.bank.hold(key, chance.choice(payers), run(chance.choice([0, 20, 1500])))
            except InsufficientFunds:
                continue
            site.bank.grow(key, chance.choice([25, 1600]))
            site.bank.charge(key, [run(30)])
            site.bank.refund(key, f"refund-{key}", 10, ADMIN)
            spent += 20
        return spent

    spent = sum(race_threads(8, work))
    assert spent > 0
    assert site.bank.balance(payers[1]).amount == 4000 + HOUR - spent
