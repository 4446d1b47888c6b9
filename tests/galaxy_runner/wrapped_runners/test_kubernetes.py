"""Galaxy's Kubernetes runner on a real API server without nodes. CONTRIBUTING.md says how to run these."""

import importlib.util
import sys
import time

import pytest

from galaxy_bursar.sandbox import host
from galaxy_runner.attempts.attempt import Outcome, UsageSource
from tests.conftest import scratch
from tests.galaxy_runner.wrapped_runners.acts import Stage
from tests.galaxy_runner.wrapped_runners.essentials import essential_cases
from tests.galaxy_runner.wrapped_runners.portal import Job, Runner, running_portal
from tests.galaxy_runner.wrapped_runners.scenarios import SECONDS, crash, steady
from tests.services.kubernetes import JOBS, KubernetesCluster, why_no_cluster

_LACK = why_no_cluster() or ("" if importlib.util.find_spec("pykube") else "pykube-ng is missing")
pytestmark = [pytest.mark.own_galaxy, pytest.mark.skipif(bool(_LACK), reason=_LACK)]

RUNNERS = ["kubernetes"]
WALLTIME_SECONDS = 7200
POLICIES = "apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"


@pytest.fixture(scope="module")
def portal(postgres):
    with scratch("kubernetes") as directory, KubernetesCluster(directory / "cluster") as cluster:
        runner = Runner(
            "kubernetes",
            "galaxy.jobs.runners.kubernetes:KubernetesJobRunner",
            "requests_cpu",
            params={"requests_memory": "1Gi", "docker_enabled": True, "docker_default_container_id": "none"},
            entry={"k8s_config_path": str(cluster.config_path), "k8s_walltime_limit": WALLTIME_SECONDS},
            variants={"choosy": {"k8s_node_selector": "{pool: late}"}},
        )
        refuse_changes_to_marked_jobs(cluster)
        # The runner would start all of Galaxy for each job's metadata. After this, the handler sets it.
        programs = host.make_directory(directory / "galaxy" / "bin")
        host.write_file(programs / "python", "#!/bin/sh\n", 0o755)
        already_active = {"VIRTUAL_ENV": sys.prefix}
        with running_portal(directory, postgres, [runner], already_active) as portal:
            portal.cluster = cluster
            yield portal


def refuse_changes_to_marked_jobs(cluster):
    jobs = {"apiGroups": ["batch"], "apiVersions": ["v1"], "resources": ["jobs"], "operations": ["UPDATE"]}
    rule = {"expression": "!('protected' in object.metadata.labels) || object.spec.parallelism > 0"}
    for path, spec in (
        (f"{POLICIES}ies", {"matchConstraints": {"resourceRules": [jobs]}, "validations": [rule]}),
        (f"{POLICIES}ybindings", {"policyName": "protection", "validationActions": ["Deny"]}),
    ):
        cluster.request("POST", path, {"metadata": {"name": "protection"}, "spec": spec}).raise_for_status()


def name_of(job):
    return job.wait_until(lambda: job.attempts and job.attempts[-1].external_id, "to be submitted")


def protect(job, value):
    labels = {"metadata": {"labels": {"protected": value}}}
    job.portal.cluster.request("PATCH", f"{JOBS}/{name_of(job)}", labels).raise_for_status()


@steady.scenario(only=RUNNERS)
def ok_after_pending(portal, runner):
    job = Job(portal.member(hours=1), runner, "choosy", seconds=SECONDS)
    name_of(job)
    time.sleep(SECONDS)
    portal.cluster.nodes.add("late")
    assert job.reaches("ok").paid_outcomes() == [Outcome.COMPLETED]
    (attempt,) = job.attempts
    assert (attempt.usage_source, attempt.seconds) == (UsageSource.ACCOUNTING, WALLTIME_SECONDS)
    assert attempt.resources.memory_mb == 1024


@steady.scenario(only=RUNNERS)
def preempted(portal, runner):
    job = Job(portal.member(), runner).reaches("running").has_run(2)
    portal.cluster.preempt(name_of(job))
    assert job.reaches("error").unpaid_outcomes() == [Outcome.PREEMPTED]


@steady.scenario(only=RUNNERS)
def stopped_for_funds_once_the_cluster_lets_it(portal, runner):
    job = Job(portal.member(seconds=2 * SECONDS), runner)
    protect(job, "yes")
    job.wait_until(lambda: job.attempts[0].stopped_at, "to be stopped")
    time.sleep(3 * SECONDS)
    assert (job.is_dead(), job.attempts[0].outcome) == (False, None)
    protect(job, None)
    assert job.reaches("error").paid_outcomes() == [Outcome.OUT_OF_FUNDS]


@steady.scenario(only=RUNNERS)
def deleted_once_the_cluster_lets_it(portal, runner):
    job = Job(portal.member(), runner).reaches("running")
    protect(job, "yes")
    job.delete().reaches("deleted")
    time.sleep(SECONDS)
    assert not job.is_dead()
    protect(job, None)
    job.wait_until(job.is_dead, "to be killed")


@pytest.fixture(scope="module")
def stage(portal):
    return Stage(portal)


@pytest.mark.parametrize("case", essential_cases([steady, crash], RUNNERS))
def test_scenario(stage, request, case):
    stage.check(request, case)
