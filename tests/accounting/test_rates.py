import pytest
from pydantic import ValidationError

from accounting.bank import dump_runs, load_runs
from accounting.settings import BankSettings, Rates
from tests.accounting.harness import run


@pytest.mark.parametrize(
    ("rates", "runs", "price"),
    [
        ({}, [run(60, cpus=4, memory_mb=8192, gpus=1)], 240),
        ({"memory_gb": 0.25, "gpu": 10, "node": 2}, [run(10, cpus=4, nodes=2, memory_mb=6144, gpus=1)], 195),
        ({"partitions": {"big": 3}, "qos": {"low": 0.5}}, [run(10, partition="big", qos="low")], 15),
        ({"partitions": {"cheap": 0.5}}, [run(10, partition="cheap,unlisted")], 10),
        ({"destinations": {"cloud": 3}, "qos": {"low": 0.5}}, [run(10, destination="cloud", qos="low")], 15),
        ({"destinations": {"a,b": 3, "a": 5}}, [run(10, destination="a,b"), run(1, destination="b")], 31),
        ({"cpu": 0.1}, [run(10**14 + 5, cpus=3)], 30_000_000_000_002),
        ({"cpu": 0.4}, [run(1)] * 5, 2),
        ({"cpu": 0.5}, [run(5)], 2),
        ({}, [], 0),
    ],
)
def test_a_price_is_exact_and_rounded_once(rates, runs, price):
    assert Rates(**rates).price(runs) == price


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (Rates, {"cpu": -1}),
        (Rates, {"cpu": float("nan")}),
        (Rates, {"qos": {"high": float("inf")}}),
        (Rates, {"cpus": 1}),
        (Rates, {"destinations": {"cloud": -1}}),
        (Rates, {"cpu": "1e-999999999"}),
        (Rates, {"gpu": "1." + "0" * 40 + "1"}),
        (Rates, {"partitions": {"big": "1e-999999999"}}),
        (BankSettings, {"starter_hours": "1e-999999999"}),
        (BankSettings, {"machine": "a b"}),
        (BankSettings, {"starter_hours": -1}),
    ],
)
def test_bad_settings_are_refused(model, values):
    with pytest.raises(ValidationError):
        model(**values)


@pytest.mark.parametrize(
    ("written", "kept"), [("0e-999999999", "0"), ("0e999999999", "0"), ("2." + "0" * 50, "2")]
)
def test_needless_zeros_are_not_kept_to_be_worked_with(written, kept):
    assert str(Rates(qos={"low": written}).qos["low"]) == kept


def test_a_run_without_a_destination_is_stored_as_by_release_0_1_0():
    stored = '[{"cpus":2,"gpus":0,"memory_mb":0,"nodes":1,"partition":null,"qos":null,"seconds":60}]'
    assert dump_runs([run(60, cpus=2)]) == dump_runs(load_runs(stored)) == stored
    assert load_runs(dump_runs([run(60, destination="cloud")])) == [run(60, destination="cloud")]
