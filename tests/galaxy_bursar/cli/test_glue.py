"""`bursar glue`, as BDII calls it."""

import json
import subprocess
import time
from datetime import datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from galaxy_bursar.cli import app
from galaxy_bursar.sandbox.errors import MissingProgram
from galaxy_bursar.sandbox.host import find_program
from tests.cluster_state.harness import recording

SCHEMAS = Path("/etc/ldap/schema")
ELEMENT = "GlueCEUniqueID=ce.example.org:8443/cream-condor-main,Mds-Vo-name=resource,o=grid"
VIEW = f"GlueVOViewLocalID=atlas,{ELEMENT}"
SHARE = "GLUE2ShareID=main_atlas,GLUE2ServiceID=ce.example.org_CE,GLUE2GroupID=resource,o=glue"
# The nodes, the jobs, and the queue that the static file calls main.
CLUSTERS = {
    "htcondor": ("status_busy.json", "q_busy.json", "pool"),
    "gridengine": ("qhost_q_j.xml", "qstat_f_r.xml", "main.q"),
    "torque": ("pbsnodes_a_ranges_243nodes.txt", "qstat_f_ranges_532jobs.txt", "q24h"),
}


@pytest.fixture(autouse=True)
def _empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("BURSAR_CONFIG", raising=False)


def configure(glue):
    Path("bursar.yml").write_text(json.dumps({"defaults": {"time": "1h"}, "cluster": {"glue": glue}}))


def glue(*options, status=0):
    result = CliRunner().invoke(app, ["glue", *options], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def saved(system):
    nodes, jobs, _ = CLUSTERS[system]
    directory = recording(system)
    return f"--batch-system={system}", f"--nodes-file={directory / nodes}", f"--jobs-file={directory / jobs}"


def both_versions():
    return [f"--glue{version}-ldif={recording('glue/static.ldif')}" for version in (1, 2)]


def entries(ldif):
    blocks = ([line.split(": ", 1) for line in block.splitlines()] for block in ldif.strip().split("\n\n"))
    return {dn: pairs for (_, dn), *pairs in blocks}


def slapadd(dynamic):
    """BDII would drop the attributes that the static file lacks. Here they are added, so all are checked."""
    merged = entries(recording("glue/static.ldif").read_text())
    for dn, pairs in entries(dynamic).items():
        merged[dn] = [pair for pair in merged[dn] if pair[0] not in dict(pairs)] + pairs
    merged[ELEMENT] += [("objectClass", f"GlueCE{name}") for name in ("Info", "State", "Policy")]
    blocks = ("".join(f"{name}: {value}\n" for name, value in [("dn", dn), *merged[dn]]) for dn in merged)
    Path("merged.ldif").write_text("\n".join(blocks))
    if not (SCHEMAS / "GLUE20.schema").exists():
        raise MissingProgram("The GLUE schema", "install Debian's glue-schema")
    names = ("core", "Glue-CORE", "Glue-MDS", "Glue-CE", "Glue-CESEBind", "Glue-SE", "GLUE20")
    Path("slapd.conf").write_text(
        "".join(f"include {SCHEMAS / name}.schema\n" for name in names)
        + f'modulepath /usr/lib/ldap\nmoduleload back_mdb\ndatabase mdb\nsuffix ""\ndirectory {Path.cwd()}\n'
    )
    options = ("-f", "slapd.conf", "-u", "-o", "value-check=yes", "-l", "merged.ldif")
    return subprocess.run([find_program("slapadd", "slapd"), *options], capture_output=True, text=True)


@pytest.mark.parametrize("system", CLUSTERS)
def test_the_output_passes_the_schema(system):
    configure({"queues": {"main": {"queue": CLUSTERS[system][2]}}, "limits": {"max_wall_hours": 0.51}})
    output = glue(*both_versions(), *saved(system)).stdout
    checked = slapadd(output)
    assert checked.returncode == 0, checked.stderr
    assert list(entries(output)) == [ELEMENT, VIEW, SHARE]
    assert "ServingState: production\n" in output
    assert ": -" not in output  # the schema lets negative counts through


def test_live_slurm_passes_the_schema(slurm_without_accounting, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(slurm_without_accounting.conf_path))
    configure({"queues": {"main": {"queue": "normal"}}})
    output = glue(*both_versions(), "--batch-system=slurm").stdout
    checked = slapadd(output)
    assert checked.returncode == 0, checked.stderr
    element = dict(entries(output)[ELEMENT])
    assert (element["GlueCEInfoLRMSType"], element["GlueCEInfoTotalCPUs"]) == ("slurm", "32")


@pytest.mark.parametrize("wrong", ["GlueCEInfoTotalCPUs: 16.0", "GlueCEInfoTotalSlots: 16"])
def test_the_schema_check_can_fail(wrong):
    assert slapadd(f"dn: {ELEMENT}\n{wrong}\n").returncode != 0


def test_what_info_dynamic_condor_got_wrong():
    configure({"limits": {"max_wall_hours": 36}})
    published = entries(glue(*both_versions(), *saved("htcondor")).stdout)
    element, view, share = (dict(published[dn]) for dn in (ELEMENT, VIEW, SHARE))
    for dn, pairs in entries(
        recording("glue/info-dynamic-condor_output.ldif").read_text().replace("\ndn", "\n\ndn")
    ).items():
        assert dict(pairs).keys() <= dict(published[dn]).keys()
    assert element.items() >= {
        ("GlueCEInfoLRMSType", "condor"),
        ("GlueCEInfoLRMSVersion", "23.9.6"),
        ("GlueCEInfoTotalCPUs", "16"),
        ("GlueCEStateFreeCPUs", "2"),
        ("GlueCEStateStatus", "Production"),
        ("GlueCEStateRunningJobs", "4"),
        ("GlueCEStateWaitingJobs", "21"),
        ("GlueCEPolicyMaxWallClockTime", "2160"),
    }
    assert [view[f"GlueCEState{kind}Jobs"] for kind in ("Running", "Waiting", "Total")] == ["1", "1", "2"]
    names = ("MaxWallTime", "UsedSlots", "RequestedSlots", "MaxSlotsPerJob", "MaxMainMemory")
    assert [int(share[f"GLUE2ComputingShare{name}"]) for name in names] == [129_600, 4, 8, 8, 16_000]
    created = datetime.strptime(share["GLUE2EntityCreationTime"].replace("Z", "+0000"), "%Y-%m-%dT%H:%M:%S%z")
    assert abs(created.timestamp() - time.time()) < 300


def test_a_static_file_as_bdii_prints_it():
    merged = recording("glue/bdii-update_merged.ldif")
    found = glue(f"--glue1-ldif={merged}", f"--glue2-ldif={merged}", "--json", *saved("htcondor"))
    published = json.loads(found.stdout)["entries"]
    assert (
        published[VIEW]["GlueCEStateWaitingJobs"] == published[SHARE]["GLUE2ComputingShareWaitingJobs"] == 1
    )


def test_a_static_file_as_people_edit_it():
    clean = recording("glue/static.ldif")
    text = (
        clean.read_text().replace("VO:atlas", "VO:atlas # à nous").replace(": ", ":\t").replace("\n", " \n")
    )
    Path("edited.ldif").write_text(text, encoding="utf-8-sig", newline="\r\n")
    edited, expected = (glue(f"--glue1-ldif={path}", *saved("htcondor")) for path in ("edited.ldif", clean))
    assert edited.stdout == expected.stdout


def test_console():
    output = glue("--console", *saved("htcondor")).stdout
    assert "16 total, 7 used, 2 free" in output
    assert ["cms", "1", "1", "20", "160", "1"] in map(str.split, output.splitlines())


def test_an_unknown_queue_is_closed_with_a_warning():
    result = glue(*both_versions(), *saved("gridengine"))
    assert dict(entries(result.stdout)[ELEMENT])["GlueCEStateStatus"] == "Closed"
    assert "'main' is published as closed: the scheduler's queues are long.q, main.q" in result.stderr


def test_nothing_is_published_without_an_answer_or_from_half_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert glue(*both_versions(), "--batch-system=torque", status=3).stdout == ""
    assert "needs both" in glue(*both_versions(), *saved("htcondor")[:2], status=2).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        ("", "no GLUE 1 computing element"),
        ("dn: o=grid\nrubbish\n", "not LDIF"),
        ("dn: o=grid\no: grid\n  GlueCEName: main\n", "line 3 is indented"),
    ],
)
def test_a_bad_static_file(content, message):
    if content is not None:
        Path("static.ldif").write_text(content)
    assert message in glue("--glue1-ldif=static.ldif", *saved("htcondor"), status=2).stderr


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_a_static_file_in_another_encoding_is_named_as_such(encoding):
    Path("static.ldif").write_text(f"dn: {ELEMENT}\nGlueCEName: générale\n", encoding=encoding)
    assert "not UTF-8" in glue("--glue1-ldif=static.ldif", *saved("htcondor"), status=2).stderr


def test_an_endless_file_is_refused(monkeypatch):
    monkeypatch.setattr("cluster_state.readers._MOST_MB", 1)
    assert "larger than 20 MB" in glue("--glue1-ldif=/dev/zero", status=2).stderr
    assert "larger than 1 MB" in glue("--console", "--nodes-file=/dev/zero", status=2).stderr
