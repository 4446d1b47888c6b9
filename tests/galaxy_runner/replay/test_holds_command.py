"""`bursar replay holds`, on traces small enough to work out by hand."""

import re
from pathlib import Path

import pytest

from tests.accounting.gold.commands import bursar, configure, facts


def write_trace(*rows):
    Path("t.csv").write_text("\n".join(["tool,cpus,asked_seconds,elapsed_seconds,asked_mb", *rows, ""]))


def policies(options=""):
    return {policy["name"]: policy for policy in facts(f"replay holds t.csv {options}")["policies"]}


def figures(policy, *keys):
    return tuple(policy[key] for key in keys)


def test_whole_limits_run_in_turn_what_likely_holds_run_at_once():
    # Three are history. The other seven cost 1,400 credits, so the project has enough for one limit.
    write_trace(*["sort,2,780,100,"] * 10)
    found = policies()
    keys = "mean_finish_s", "held_credits", "used_credits", "completed", "finish_ratio"
    assert list(found) == ["bursar", "whole-limit", "unlimited"]
    assert figures(found["bursar"], *keys) == figures(found["unlimited"], *keys) == (100, 1750, 1400, 7, 1)
    assert figures(found["whole-limit"], *keys) == (400, 7 * 1560, 1400, 7, 4)


def test_with_no_history_the_first_job_holds_all_it_may_and_teaches_the_others():
    write_trace(*["sort,2,780,100,"] * 10)
    found = policies("--no-history")["bursar"]
    assert found["held_credits"] == 2 * 780 + 6 * 250
    assert found["mean_finish_s"] == pytest.approx((100 + 6 * 200) / 7)


def test_refusing_every_job_is_no_way_to_finish_early():
    write_trace(*["sort,2,86400,100,"] * 10)
    found = policies()["whole-limit"]
    assert figures(found, "refused", "stopped", "used_credits", "mean_finish_s") == (7, 0, 0, 400)


def test_a_job_is_stopped_at_the_end_of_the_grace_and_counts_as_run_again():
    write_trace("align,1,86400,4000,")
    found = policies("--funds-factor 0.5")["bursar"]
    assert figures(found, "warned", "stopped", "lost_credits", "mean_finish_s") == (1, 1, 2195, 2195 + 4000)
    assert figures(found, "debt_credits", "debt_bound_credits", "growths") == (195, 200 + 20, 2)


def test_the_sites_grace_rates_and_polling_interval_count_and_its_limits_do_not():
    write_trace("align,2,86400,4000,2048")
    configure(
        holds={"grace_percent": 50, "whole": True},
        rates={"cpu": 1, "memory_gb": 0.5},
        dispatch={"poll_seconds": 60},
        limits={"max_cpus_per_job": 1},
    )
    found = policies("--funds-factor 0.5")["bursar"]
    assert figures(found, "used_credits", "debt_bound_credits") == (3 * 2940, 3000 + 3 * 240)
    assert "what `whole: false` would do" in bursar("replay holds t.csv")
    assert [path.name for path in Path().glob("*.sqlite*")] == []


def test_a_file_with_only_the_cluster_leaves_the_defaults_and_a_broken_one_is_an_error():
    write_trace("align,1,3600,100,")
    Path("bursar.yml").write_text("cluster: {}\n")
    assert "are the defaults" in bursar("replay holds t.csv")
    configure(holds={"grace": 5})
    assert "did you mean grace_percent?" in bursar("replay holds t.csv", 2)
    assert "other.yml" in bursar("replay holds t.csv --config other.yml", 2)


def test_the_table_is_in_hours_and_says_what_was_assumed():
    write_trace("a,,,3600,", "b,1,60,3600,", "c,1,60,,")
    text = bursar("replay holds t.csv --funds-factor 100")
    assert re.search(r"bursar +whole-limit +unlimited\n", text)
    assert re.search(r"Hours charged +2.00 +2.00 +2.00\n", text)
    assert re.search(r"Hours held +\S+ +25.00 ", text)
    for ending in ("are left out", "get one", "get 24 hours", "raised to their run time"):
        assert f"{ending}: 1." in text


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (["a,1,60,,"], "", "elapsed_seconds is blank in every row"),
        (["a,1,60,5,", *["a,1,60,,"] * 3], "", "no job can be scored"),
        (["a,1,60,0,"], "", "cost nothing"),
        *((["a,1,60,5,"], f"--funds-factor {each}", "above 0") for each in ("0", "-1", "nan", "inf")),
    ],
)
def test_what_cannot_be_replayed_is_an_error_with_its_cause(rows, options, cause):
    write_trace(*rows)
    assert cause in facts(f"replay holds t.csv {options}", 2)["message"]
