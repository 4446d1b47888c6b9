import re

import pytest

from replica_exchange.errors import BadInput
from replica_exchange.ini import read_run_config
from tests.replica_exchange.harness import namd_run, remd

REMD_MANAGERS = """\
[DEFAULT]
# the système
total_number_replica : 4
temperature : 300 310
   320.5 330
exchange_count : 16
number_of_mpi_processes : 16
arguments : NPT.conf
stage_in_file : NPT.conf water.psf
adaptive_replica_size : True
adaptive_sampling : false ; not yet
cpr : False
scp : False
glide_in : True
re_agent : /home/ada/advert_launcher.sh
advert_host : advert.example.org

[first]
host : login.example.org
gridftp_url : data.example.org
scheduler : pbs
queue : workq
allocation : alpha
number_nodes : 64
number_glide_in : 2
executable : /usr/local/bin/namd2
working_dir_root : /work/ada/100%
jobtype : mpi
userproxy :
"""


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: text.replace("\n", " \r\n").encode("utf-8-sig"),
        lambda text: re.sub(r"\n(?=\[first|queue|exchange)", "\n\t ", text).encode(),
        lambda text: text.replace("number_nodes", "Total_Number_Nodes").encode(),
    ],
    ids=["plain", "windows", "indented", "older"],
)
def test_remd_managers_file_is_read_with_notices(tmp_path, saved):
    (tmp_path / "remd.conf").write_bytes(saved(REMD_MANAGERS))
    config = read_run_config(tmp_path / "remd.conf")
    settings, site = config.settings, config.sites["first"]
    assert settings.temperature_labels == ("300", "310", "320.5", "330")
    assert (settings.engine, settings.rounds, settings.stage_in_file) == (
        "namd",
        16,
        ("NPT.conf", "water.psf"),
    )
    assert (settings.adaptive_replica_size, settings.adaptive_sampling) == (True, False)
    assert (site.host, site.partition, site.project) == ("login.example.org", "workq", "alpha")
    assert (site.pilots, site.cores_per_pilot, site.working_dir_root) == (2, 32, "/work/ada/100%")
    assert [notice.partition(" is ignored")[0] for notice in config.notices] == [
        *("advert_host", "cpr", "glide_in", "gridftp_url", "jobtype", "re_agent", "scp", "userproxy"),
        "[first] scheduler = pbs",
    ]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("replica : 4", "replica : 5", "total_number_replica is 5, but temperature lists 4"),
        ("320.5", "320,5", "'320,5' is not a temperature"),
        ("320.5", "0", "'0' is not a temperature"),
        ("320.5", "nan", "'nan' is not a temperature"),
        ("exchange_count : 16", "", "exchange_count: this key is required"),
        ("exchange_count : 16", "exchange_count : 0", "exchange_count: it should be greater than 0"),
        ("exchange_count", "exchange_cuont", "did you mean exchange_count?"),
        ("queue", "seed", r"\[first\] seed: this key belongs in \[DEFAULT\]"),
        ("queue", "host", "option 'host' in section 'first' already exists"),
        ("[DEFAULT]", "database: postgresql://u:secret@h/d", r"^(?!.*secret).*line 1 comes before any"),
        ("cpr : False", "secret", r"^(?!.*secret).*line 12 is neither"),
        pytest.param("# the", "#" * 2**20, "larger than 1 MB", id="too large"),
        ("number_glide_in : 2", "number_glide_in : 3", "cannot be shared equally among 3"),
        ("16\narguments : NPT.conf", "16\narguments : 'NPT.conf", "arguments: No closing quotation"),
        ("login.example.org", "-v", "host: write HOST or USER@HOST"),
        ("/work/ada", "$SCRATCH", "working_dir_root: variables are not expanded"),
        ("/work/ada/100%", "", "working_dir_root is required"),
    ],
)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, old, new, complaint):
    (tmp_path / "remd.conf").write_text(REMD_MANAGERS.replace(old, new))
    with pytest.raises(BadInput, match=complaint):
        read_run_config(tmp_path / "remd.conf")


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ({"stage_in_file": "NPT.conf gone.pdb"}, "gone.pdb does not exist"),
        ({"arguments": "NVT.conf"}, "NVT.conf does not exist"),
        ({"arguments": "water.psf"}, "has no line `set desired_temp KELVIN`"),
        ({"executable": "./nonesuch"}, "nonesuch is not on this host"),
        ({"number_of_mpi_processes": 8, "sites": {"a": {"number_nodes": 4}}}, "needs 8 cores"),
    ],
)
def test_the_command_refuses_before_it_starts(tmp_path, keys, complaint):
    assert complaint in remd(namd_run(tmp_path, **keys), status=2)["message"]
    assert not (tmp_path / "remd-temp.out").exists()
