"""One Galaxy for most of the runner's tests. It submits through slurm-drmaa if DRMAA_LIBRARY_PATH is set."""

import sys
from pathlib import Path

import pytest
import yaml

from galaxy_bursar.reports.size_steps import Rule, Step, Steps
from galaxy_bursar.reports.tpv_rules import tpv_file
from galaxy_bursar.sandbox import host
from galaxy_runner.config_file import mark_as_saved
from tests.conftest import scratch
from tests.galaxy_runner.attempts.harness import write_config
from tests.galaxy_runner.runner.portal import WAITS_FOR_A_FILE, RealPortal, write_tool
from tests.services.galaxy import GalaxyServer

SCRIPTS = f"{sys.executable} {Path(__file__).with_name('real_user_scripts.py')}"
# Each round starts an `squeue`.
DISPATCH = {"poll_seconds": 0.4, "accounting_lag_seconds": 3}
MOST_JOBS_ON_CAPPED = 25
NEEDS_16_GB = ("sleep $seconds", r"sleep 1 && { [ \$SLURM_MEM_PER_NODE -ge 16384 ] || exit 42; }")
EXIT_42_IS_MEMORY = ('detect_errors="exit_code"', 'detect_errors="exit_code" oom_exit_code="42"')
ACCEPTS_EXIT_1 = ('<command detect_errors="exit_code">', '<stdio><exit_code range="2:"/></stdio><command>')
COMPLAINS_OF_AN_ERROR = [
    ('"exit_code">', '"aggressive">'),
    ("python -I", "echo 'Error: no' >&2 && python -I"),
]
MOST_OUTPUT_MB = 100
OUTGROWS_THE_LIMIT = ("python -I", f"truncate --size={2 * MOST_OUTPUT_MB}M '$output' && python -I")
ENDS_WHEN_TOLD = [
    ("<inputs>", '<inputs><param name="gate" type="text"/>'),
    ("sleep $seconds", "until [ -e '$gate' ]; do sleep 1; done"),
]
# Slurm only looks at a job's memory now and then.
AWAITS_ITS_KILL = ("($seconds)", r"(3000 if $memory_mb > '\$SLURM_MEM_PER_NODE' else $seconds)")
WRITES_A_COLLECTION = (
    '<data name="output" format="txt"/>',
    '<collection name="parts" type="list"><discover_datasets pattern="__designation__"/></collection>',
)
PORT_MAP = '{"80": {"host": "localhost", "port": 8, "protocol": "tcp"}}'
SERVES_A_PORT = [
    ('profile="24.0"', 'profile="24.0" tool_type="interactive"'),
    # Slurm signals a job's processes in turn, so its script may live to note that the tool was killed.
    ('<command detect_errors="exit_code"', '<stdio><exit_code range="1:127"/></stdio><command'),
    (
        "<command",
        '<entry_points><entry_point name="page"><port>80</port></entry_point></entry_points><command',
    ),
    (
        "{\n",
        f"echo '{PORT_MAP}' > ../container_runtime.json && {{\n",
    ),
]


# Shows what an earlier run left behind, in its directory or its output.
LEAVES_TRACES = [
    ("python -I", "echo began >> trace && cat trace >> '$output' && python -I"),
    ("echo done >", "echo done >>"),
]


# Says what it was told of its memory. With too little it fails by itself, by its exit code or in words.
KNOWS_ITS_MEMORY = [
    AWAITS_ITS_KILL,
    (
        "<inputs>",
        '<inputs><param name="needs_mb" type="integer" value="0"/><param name="complains" type="boolean"/>'
        '<param name="gate" type="text" value="/"/><param name="input" type="data" optional="true"/>',
    ),
    ("python -I", "until [ -e '$gate' ]; do sleep 0.2; done && python -I"),
    ("echo done >>", r"echo \$GALAXY_MEMORY_MB >>"),
    (
        "(exit $exit_code)",
        r"{ [ \$GALAXY_MEMORY_MB -ge $needs_mb ] || { $complains && echo 'Error: no room' >&2; }; } "
        "&& (exit $exit_code)",
    ),
    (
        '<command detect_errors="exit_code">',
        '<stdio><exit_code range="42" level="fatal_oom"/><exit_code range="1:41"/>'
        '<regex match="Error:" source="stderr" level="fatal"/></stdio><command>',
    ),
]


# With less than 5000 MB it exits with 0 and yet has no result, in the way that `spoils` names.
SPOILS_ITS_RESULT = [
    ("<inputs>", '<inputs><param name="spoils" type="text"/>'),
    ("<outputs>", '<outputs provided_metadata_file="galaxy.json">' + WRITES_A_COLLECTION[1]),
    (
        "python -I",
        r"""touch part_\$GALAXY_MEMORY_MB && mkdir -p '$output.extra_files_path' &&
touch '$output.extra_files_path'/extra_\$GALAXY_MEMORY_MB &&
if [ \$GALAXY_MEMORY_MB -lt 5000 ]; then case '$spoils' in
    metadata) rm ../metadata/params.json;;
    says_so) echo '{"output": {"failed": true}}' > galaxy.json;;
    breaks_off) echo '{"output": ' > galaxy.json;;
    output) rm '$output' && exit 1;;
esac; fi && python -I""",
    ),
]
EXTENDED_METADATA = {
    "metadata_strategy": "extended",
    "outputs_to_working_directory": True,
    # To Galaxy's own `galaxy-set-metadata`, and not the sandbox's, which does nothing.
    "env": [{"name": "PATH", "value": f"{Path(sys.executable).parent}:$PATH"}],
}
AS_REAL_USER = {
    "drmaa_external_runjob_script": f"{SCRIPTS} run",
    "drmaa_external_killjob_script": f"{SCRIPTS} kill",
    "external_chown_script": f"{SCRIPTS} chown",
    "real_system_username": host.unprivileged_user(),
    "outputs_to_working_directory": True,
}


def destination(spec="--mem=100", **params):
    return {"runner": "slurm", "native_specification": spec, **params}


def on_failure(condition, environment):
    return [{"condition": condition, "environment": environment}]


def tpv_rules(directory):
    """Doubles the memory at each resubmission."""
    rules = {
        "tools": {
            "resources_by_tpv": {
                "cores": 2,
                "mem": "4 * int(job.destination_params.get('scale', 1)) if job.destination_params else 4",
                "params": {"scale": "{2 * int((job.destination_params or {}).get('scale', 1))}"},
                "resubmit": {
                    "more": {"condition": "memory_limit_reached and attempt <= 3", "environment": "tpv"}
                },
            }
        },
        "destinations": {
            "sized": {
                "runner": "slurm",
                "params": {
                    "native_specification": "--nodes=1   --ntasks={cores} --mem={round(mem*1024)}\n",
                    "bursar_resources_final": False,
                    "use_metadata_binary": "true",
                },
            }
        },
    }
    path = directory / "tpv.yml"
    path.write_text(yaml.safe_dump(rules))
    return {
        "runner": "dynamic",
        "type": "python",
        "function": "map_tool_to_destination",
        "rules_module": "tpv.rules",
        "tpv_config_files": [str(path)],
    }


def tpv_with_a_role():
    """Gives 4 cores, or 2 to those who have the role `small`."""
    params = {"native_specification": "--ntasks={cores} --mem=100", "use_metadata_binary": "true"}
    rules = {
        "tools": {"resources_.*": {"cores": 4}},
        "roles": {"small": {"max_cores": 2}},
        "destinations": {"sized_by_role": {"runner": "slurm", "params": params}},
    }
    return {"runner": "dynamic_tpv", "tpv_configs": [rules]}


def tpv_for_jobs_that_wait():
    defer = {
        "if": "helpers.concurrent_job_count_for_tool(app, tool, user) >= 2",
        "execute": "from galaxy.jobs.mapper import JobNotReadyException\nraise JobNotReadyException()",
    }
    # Never the same twice, and wider for what looks like a resubmission.
    anew = {"mem": "100 + len(job.state_history)", "cores": "2 if job.destination_params else 1"}
    params = {"native_specification": "--ntasks={cores} --mem={mem}", "use_metadata_binary": "true"}
    rules = {
        "tools": {
            "work_two_at_a_time": {"cores": 1, "mem": 100, "rules": [defer]},
            "resources_mapped_anew": anew,
        },
        "destinations": {
            "deferring": {"runner": "slurm", "params": params | {"bursar_resources_final": False}}
        },
    }
    return {"runner": "dynamic_tpv", "tpv_configs": [rules]}


def tpv_with_a_long_limit():
    """Gives every job 148 hours. It would give a job that looks like a retry more memory."""
    spec = "--nodes=1 --ntasks={cores} --mem={mem} --time=148:00:00"
    rules = {
        "tools": {
            "long_.*": {"cores": 1, "mem": "200 if job.destination_params else 100"},
            "long_on_8_cores": {"cores": 8},
            "long_queued": {"cores": 5, "mem": "80_000 if job.destination_params else 70_000"},
            "long_stopped": {"resubmit": {"again": {"condition": "any_failure", "environment": "roomy"}}},
        },
        "destinations": {
            "for_days": {
                "runner": "slurm",
                "params": {"native_specification": spec, "use_metadata_binary": "true"},
            }
        },
    }
    return {"runner": "dynamic_tpv", "tpv_configs": [rules]}


def tpv_that_is_generous():
    """Gives 100 GB, which only hugemem has, and names them to the tool. Its first retry gets 200."""
    params = {"native_specification": "--mem={mem} --time=24:00:00", "use_metadata_binary": "true"}
    tool = {
        "mem": "200_000 if job.destination_params else 100_000",
        "env": {"GALAXY_MEMORY_MB": "{mem}"},
        "resubmit": {"once": {"condition": "memory_limit_reached and attempt == 1", "environment": "roomy"}},
    }
    rules = {"tools": {"sized_.*": tool}, "destinations": {"generous": {"runner": "slurm", "params": params}}}
    return {"runner": "dynamic_tpv", "tpv_configs": [rules]}


def tpv_with_advice():
    """Gives 4 GB, which a rule of `bursar advise` lowers to 1."""
    params = {"native_specification": "--mem={round(mem * 1024)}", "use_metadata_binary": "true"}
    own = {
        "tools": {"work_advised": {"mem": 4, "env": {"GALAXY_MEMORY_MB": "{round(mem * 1024)}"}}},
        "destinations": {"advised": {"runner": "slurm", "params": params}},
    }
    advice = tpv_file({"work_advised": Rule(Steps(0, (Step(1, 1),), ("1.0",)), 10)}, "work_advised")
    return {"runner": "dynamic_tpv", "tpv_configs": [own, yaml.safe_load(advice)]}


def tpv_that_sets_the_clock(directory):
    module = str(Path(__file__).with_name("books_clock.py"))
    rule = {"if": True, "execute": f"import runpy\nrunpy.run_path({module!r})['follow']({str(directory)!r})"}
    params = {
        "native_specification": "--mem=100",
        "use_metadata_binary": "true",
        "bursar_resources_final": False,
    }
    rules = {
        "tools": {"by_a_set_clock_.*": {"rules": [rule]}},
        "destinations": {"by_a_set_clock": {"runner": "slurm", "params": params}},
    }
    return {"runner": "dynamic_tpv", "tpv_configs": [rules]}


def tools_and_destinations(directory):
    """By tool id: the sandbox tool that it copies, its destination, and changes to the copy."""
    return {
        "resources_in_camel_case": (
            "resources",
            {"runner": "slurm", "nativeSpecification": "-n 3 -t 7-00 --mem=1G"},
        ),
        "resources_for_two_days": ("resources", destination("--ntasks=4 --time=48:00:00 --mem=100")),
        "resources_final": ("resources", destination("--ntasks=2 --mem=500", bursar_resources_final=True)),
        "resources_observed": ("resources", destination("--mem=500 --time=05:00", bursar_observe=True)),
        "resources_rejected": ("resources", destination("--constraint=nonesuch")),
        "resources_elsewhere": ("resources", destination("--clusters=limited --mem=100"), *ENDS_WHEN_TOLD),
        "resources_too_wide": ("resources", destination("--clusters=limited --ntasks=8 --mem=100")),
        "resources_by_tpv": ("resources", tpv_rules(directory), NEEDS_16_GB, EXIT_42_IS_MEMORY),
        "resources_by_role": ("resources", tpv_with_a_role()),
        "resources_by_role_without_form": ("resources", tpv_with_a_role()),
        "resources_without_form": ("resources", destination()),
        "resources_unembedded": ("resources", destination(embed_metadata_in_job=False)),
        "resources_interactive": ("resources", destination(bursar_free=True), *SERVES_A_PORT),
        "resources_broken": ("resources", destination(), ("sleep $seconds", "sleep $undefined")),
        "resources_as_real_user": ("resources", destination(**AS_REAL_USER)),
        "work_accepting_1": ("work", destination(), ACCEPTS_EXIT_1),
        "work_failed_for_output": ("work", destination(), *COMPLAINS_OF_AN_ERROR),
        "work_into_a_collection": ("work", destination(), WRITES_A_COLLECTION, ("'$output'", "part")),
        "work_without_output": ("work", destination(), (WRITES_A_COLLECTION[0], ""), ("'$output'", "part")),
        "work_in_200_mb": ("work", destination("--mem=200"), AWAITS_ITS_KILL),
        "work_free_at_first": (
            "work",
            {
                "runner": "slurm",
                "nativeSpecification": "--mem=200",
                "bursar_free": True,
                "resubmit": on_failure("memory_limit_reached", "roomy"),
            },
            AWAITS_ITS_KILL,
        ),
        "work_retried_for_time": ("work", destination(resubmit=on_failure("walltime_reached", "roomy"))),
        "work_on_one_node": (
            "work",
            destination("--mem=100 --partition=hugemem --no-requeue"),
            *WAITS_FOR_A_FILE,
        ),
        "work_with_a_huge_output": ("work", destination(), OUTGROWS_THE_LIMIT),
        "work_until_told": ("work", destination(), *WAITS_FOR_A_FILE),
        "work_two_at_a_time": ("work", tpv_for_jobs_that_wait(), *WAITS_FOR_A_FILE),
        "resources_mapped_anew": ("resources", tpv_for_jobs_that_wait()),
        # A tool's first hold follows from its past jobs, so tests that depend on it have tools of their own.
        **{
            f"long_{name}": ("work", tpv_with_a_long_limit(), *WAITS_FOR_A_FILE, *LEAVES_TRACES)
            for name in (
                "on_1_core",
                "on_8_cores",
                "growing",
                "stopped",
                "saved",
                "paused",
                "capped",
                "queued",
            )
        },
        **{
            f"by_a_set_clock_{name}": ("work", tpv_that_sets_the_clock(directory), *WAITS_FOR_A_FILE)
            for name in ("waiting", "growing")
        },
        **{
            f"sized_{name}": ("work", tpv_that_is_generous(), *LEAVES_TRACES, *KNOWS_ITS_MEMORY)
            for name in ("from_nothing", "failing", "across_a_crash")
        },
        **{
            f"sized_{name}": (
                "work",
                destination("--mem=8000", **params),
                *LEAVES_TRACES,
                *KNOWS_ITS_MEMORY,
                *SPOILS_ITS_RESULT,
            )
            for name, params in {
                "spoiling": {},
                "as_real_user": AS_REAL_USER,
                "extended": EXTENDED_METADATA,
            }.items()
        },
        "work_advised": ("work", tpv_with_advice(), *LEAVES_TRACES, *KNOWS_ITS_MEMORY),
        "work_held_whole": (
            "work",
            destination("--mem=100 --time=148:00:00", bursar_whole_holds=True),
            *WAITS_FOR_A_FILE,
        ),
        "work_slow_to_stop": (
            "work",
            destination("--mem=100", drmaa_external_killjob_script="true"),
            *WAITS_FOR_A_FILE,
        ),
        "work_then_queued": (
            "work",
            destination(
                "--mem=200", bursar_free=True, resubmit=on_failure("memory_limit_reached", "on_hugemem")
            ),
            AWAITS_ITS_KILL,
        ),
        "copy_capped": ("copy", destination(), *ENDS_WHEN_TOLD),
    }


@pytest.fixture(scope="session")
def shared_galaxy(slurm, limited_slurm, postgres):
    with scratch("galaxy") as directory:
        tools = tools_and_destinations(directory)
        environments = {tool_id: entry[1] for tool_id, entry in tools.items()}
        environments |= {
            "roomy": destination("--mem=2048 --time=48:00:00"),
            "on_hugemem": destination("--ntasks=5 --mem=2048 --partition=hugemem"),
            "tpv": environments["resources_by_tpv"],
        }
        job_conf = {
            "execution": {"environments": environments},
            "tools": [
                {
                    "id": tool_id,
                    "environment": tool_id,
                    "resources": "none" if "without_form" in tool_id else "all",
                }
                for tool_id in tools
            ]
            + [{"id": "list_words", "environment": "local"}],
            "resources": {"groups": {"none": []}},
            "limits": [
                {
                    "type": "environment_total_concurrent_jobs",
                    "id": "copy_capped",
                    "value": MOST_JOBS_ON_CAPPED,
                },
                {"type": "registered_user_concurrent_jobs", "value": MOST_JOBS_ON_CAPPED},
                {"type": "output_size", "value": f"{MOST_OUTPUT_MB}MB"},
            ],
        }
        # The books share Galaxy's database, which Galaxy sets up only while it is empty.
        database_url = postgres.create_database()
        galaxy = GalaxyServer(
            directory / "galaxy",
            write_config(
                directory, database_url, dispatch={"poll_seconds": 0.4, "accounting_lag_seconds": 3}
            ),
            slurm.environment,
            database_url=database_url,
            job_conf=job_conf,
            settings={
                "interactivetools_enable": True,
                "database_engine_option_pool_pre_ping": True,
                "use_pbkdf2": False,
                # At the sandbox's pace, these queries are most of what an idle handler does.
                "job_handler_monitor_sleep": 0.5,
                "workflow_monitor_sleep": 1,
            },
            extra_tools=[
                Path(__file__).with_name("list_words.xml"),
                *(write_tool(directory, name, like, *edits) for name, (like, _, *edits) in tools.items()),
            ],
            handlers=1,
        )
        with galaxy:
            portal = RealPortal(galaxy, slurm)
            portal.site.books.database.upgrade()
            yield portal


@pytest.fixture
def portal(shared_galaxy):
    return shared_galaxy


@pytest.fixture
def member(portal):
    return portal.member()


@pytest.fixture
def edit_config(portal):
    """Replaces sections of bursar.yml, for the length of the test."""
    path = portal.galaxy.bursar_config
    original = path.read_text()

    def edit(**sections):
        text = yaml.safe_dump(yaml.safe_load(original) | sections)
        mark_as_saved(host.write_secret(path.with_suffix(".new"), text)).replace(path)

    yield edit
    path.write_text(original)
    mark_as_saved(path)


@pytest.fixture
def gate(open_tmp_path):
    """Names a file whose creation lets a `work_until_told` job end."""
    return open_tmp_path.joinpath
