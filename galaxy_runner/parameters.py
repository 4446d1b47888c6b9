"""The names of the runner's parameters in a job configuration, which `check` must know without Galaxy."""

import os
from collections.abc import Mapping
from pathlib import Path

SLURM_RUNNER = "galaxy_runner.runner:BursarJobRunner"
BILLING_RUNNER = "galaxy_runner.runner:BillingJobRunner"

# Of the runner's entry.
CONFIG_PARAM = "config"
DEFAULT_CONFIG = Path("bursar.yml")
# The class of the runner that the billing runner wraps, written as for `load`.
WRAPS_PARAM = "wraps"
# Accepted so that a site's entry can stay as it is. Only the library has an effect.
STOCK_PARAMS = (
    *("drmaa_library_path", "invalidjobexception_state", "invalidjobexception_retries"),
    *("internalexception_state", "internalexception_retries"),
)
# Galaxy itself reads the first two, of any runner.
RUNNER_PARAMS = ("enabled", "recheck_missing_job_retries", CONFIG_PARAM, *STOCK_PARAMS)

# Of a destination.
FREE_PARAM = "bursar_free"
OBSERVE_PARAM = "bursar_observe"
RESOURCES_FINAL_PARAM = "bursar_resources_final"
WHOLE_HOLDS_PARAM = "bursar_whole_holds"
# What a wrapped runner's job is priced by, where the destination's own parameters do not tell.
CPUS_PARAM, MEMORY_PARAM, GPUS_PARAM, TIME_PARAM = (
    "bursar_cpus",
    "bursar_memory",
    "bursar_gpus",
    "bursar_time",
)
SIZE_PARAMS = (CPUS_PARAM, MEMORY_PARAM, GPUS_PARAM, TIME_PARAM)
DESTINATION_PARAMS = (FREE_PARAM, OBSERVE_PARAM, RESOURCES_FINAL_PARAM, WHOLE_HOLDS_PARAM, *SIZE_PARAMS)
# Set by the runner on Galaxy's record of a job whose size may be learned: the specification that Slurm got.
GIVEN_PARAM = "bursar_given_specification"
# In the order in which Galaxy's own runner prefers them.
SPEC_PARAMS = ("nativeSpecification", "native_specification")


def config_path(named: str | Path | None) -> Path:
    """Of a runner, the page or a command, by what its `config` names."""
    return Path(named or os.environ.get("BURSAR_CONFIG") or DEFAULT_CONFIG)


def native_spec_in(params: Mapping[str, object]) -> str:
    return next((str(params[name]) for name in SPEC_PARAMS if params.get(name) is not None), "")


def as_bool(value: object) -> bool | None:
    """None for what Galaxy would take for neither."""
    text = str(value).strip().lower()
    if text in ("true", "yes", "on", "y", "t", "1"):
        return True
    return False if text in ("false", "no", "off", "n", "f", "0") else None
