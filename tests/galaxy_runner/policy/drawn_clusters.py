"""A real Slurm whose rules are drawn by chance, the requests to put to it, and what it does with them."""

import re
import time
from dataclasses import dataclass, replace
from itertools import combinations, product

from galaxy_bursar.sandbox import host
from galaxy_bursar.sandbox.slurm import Node
from galaxy_runner.spec import Option
from galaxy_runner.spec.values import read_memory_mb
from tests.services.slurm import SlurmCluster
from tests.services.waiting import PATIENCE_SECONDS, wait_until

NODES = {
    Node("n1", "normal", 8, 16_000): "Features=old",
    Node("n2", "normal", 8, 16_000): "Features=old,ssd",
    Node("n3", "normal", 8, 16_000): "Features=new",
    Node("fat", "normal", 16, 64_000): "Features=new,ssd",
    Node("v100", "normal", 8, 32_000, gpus=2): "Features=old",
    Node("a100", "normal", 12, 32_000, gpus=2, gpu_parts="shard:8"): "Features=new",
}
SETTINGS = {
    "GresTypes": "gpu,shard",
    "AccountingStorageTRES": "gres/gpu,gres/gpu:a100,gres/shard",
    "DefMemPerCPU": "1000",
    "DebugFlags": "NO_CONF_HASH",
    "JobAcctGatherType": None,
    "JobAcctGatherParams": None,
    "MessageTimeout": "20",
}
PARTITIONS = ("p1", "p2", "p3", "p4")
# Root and SlurmUser are let in anywhere.
USER = host.unprivileged_user() or host.current_user()
_PASSING_REASONS = ("None", "Priority", "Prolog", "Cleaning", "WaitingForScheduling")


@dataclass(frozen=True)
class Grant:
    cpus: int
    nodes: int
    memory_mb: int
    gpus: int
    qos: str


@dataclass(frozen=True)
class Rules:
    """Each draw has accounts and QoS of its own, so that none need be undone."""

    accounts: list[str]
    qos: list[str]
    closed: list[str]
    conf_lines: list[str]
    sacctmgr_lines: list[str]

    def __str__(self):
        return "\n".join(self.conf_lines + self.sacctmgr_lines)


def _some(chance, likelihood, **choices):
    return [f"{key}={chance.choice(each)}" for key, each in choices.items() if chance.random() < likelihood]


_SIZES = ("cpu=4", "cpu=8", "cpu=12", "mem=8G", "mem=20G", "node=1", "node=2", "gres/gpu=1", "cpu=6,mem=30G")
_JOB_LIMITS = {
    "MaxWall": (60, 240, 1440),
    "MaxTRES": (*_SIZES, "gres/gpu:a100=1", "gres/shard=2"),
    "MaxTRESPerNode": ("cpu=4", "cpu=8", "mem=12G", "gres/gpu=1"),
    "MaxTRESMins": ("cpu=600", "cpu=6000"),
    "GrpTRES": _SIZES,
}
_QOS_FLAGS = ("DenyOnLimit", "OverPartQOS", "PartitionTimeLimit", "PartitionMaxNodes", "PartitionMinNodes")


def _draw_qos(chance, name):
    words = _some(chance, 0.2, **_JOB_LIMITS)
    words += _some(chance, 0.1, MaxTRESPU=_SIZES, MaxTRESPA=_SIZES, LimitFactor=(2, 0.5))
    words += _some(chance, 0.08, MinTRES=("cpu=4", "gres/gpu=1", "mem=10G"))
    flags = ",".join(flag for flag in _QOS_FLAGS if chance.random() < 0.25)
    return " ".join([f"add qos {name}", *words, f"Flags={flags}" * bool(flags)])


def draw_rules(chance, tag):
    top, own, other = accounts = [f"{name}{tag}" for name in ("top", "own", "other")]
    qos = [f"q{letter}{tag}" for letter in "abcd"]
    usable = f"QOS={','.join(qos[:2])} DefaultQOS={qos[0]}"
    sacctmgr = [
        *(_draw_qos(chance, name) for name in qos),
        " ".join([f"add account {top} {usable}", *_some(chance, 0.1, **_JOB_LIMITS)]),
        f"add account {own},{other} Parent={top}",
        " ".join([f"add user {USER} Account={own}", *_some(chance, 0.1, **_JOB_LIMITS)]),
        " ".join([f"add user {USER} Account={other}", *_some(chance, 0.4, Partition=("p2", "p1,p3"))]),
        f"modify user {USER} set DefaultAccount={own}",
    ]
    enforced = ("", "associations", "qos", "limits", "limits", "limits,qos", "limits,qos", "safe,qos")
    lines = [f"AccountingStorageEnforce={words}" for words in [chance.choice(enforced)] if words]
    lines.append(f"EnforcePartLimits={chance.choice(('NO', 'NO', 'ANY', 'ALL'))}")
    closed = []
    for name in PARTITIONS:
        nodes = ",".join(node.name for node in chance.sample(list(NODES), chance.randint(1, len(NODES))))
        words = _some(chance, 0.3, MaxTime=(60, 240, 1440), QOS=qos[1:])
        words += _some(chance, 0.15, MinNodes=(2,), MaxNodes=(2, 3))
        words += _some(chance, 0.1, **{chance.choice(("AllowAccounts", "DenyAccounts")): accounts})
        words += _some(
            chance, 0.15, **{chance.choice(("AllowQos", "DenyQos")): [*qos[:2], ",".join(qos[1:])]}
        )
        words += _some(chance, 0.08, AllowGroups=("daemon", "bin", "bin,daemon"), MaxCPUsPerNode=(4, 6))
        words += _some(chance, 0.06, OverSubscribe=("EXCLUSIVE",), MaxMemPerNode=(12_000,))
        words += _some(chance, 0.03, RootOnly=("YES",), ReqResv=("YES",))
        state = _some(chance, 0.05, State=("DRAIN", "INACTIVE"))
        closed += [name] * bool(state)
        lines.append(" ".join([f"PartitionName={name} Nodes={nodes}", *words, *state]))
    return Rules(accounts, qos, closed, lines, sacctmgr)


def draw_request(chance, rules):
    shapes = (
        *("", "", "-c2", "-c4", "-c6", "-c10", "-n2", "-n4", "-n6 -c2", "-n12", "-n20"),
        *("-N1 -n4", "-N2", "-N2 --ntasks-per-node=4", "-N3 -c2", "-N1-3 -n6"),
    )
    devices = (
        *("--gres=gpu:1", "--gres=gpu:2", "--gres=gpu:a100:1", "--gres=gpu:a100:2", "--gres=gpu:v100:1"),
        *("--gres=shard:2", "--gres=shard:3", "--gres=shard:6", "--gpus=a100:1", "--gpus-per-node=v100:2"),
    )
    memories = ("--mem=2G", "--mem=10G", "--mem=24G", "--mem=50G", "--mem-per-cpu=500", "--mem-per-cpu=3G")
    options = [
        (1, shapes),
        (1, [f"--time={minutes}" for minutes in (10, 30, 60, 120, 600, 2880)]),
        (0.5, memories),
        (0.3, devices),
        (0.15, [f"-C {each}" for each in ("old", "new", "ssd", "new&ssd", "old|ssd", "old&new")]),
        (0.3, [f"--account={name}" for name in rules.accounts[1:]]),
        (0.3, [f"--qos={name}" for name in (*rules.qos[:3], rules.qos[1])]),
        (0.05, ["--exclusive"]),
    ]
    return " ".join(
        chance.choice(each) for likelihood, each in options if chance.random() < likelihood
    ).strip()


class DrawnCluster(SlurmCluster):
    def __init__(self, directory):
        super().__init__(directory, nodes=list(NODES), extra_conf=SETTINGS)

    def _write_configuration(self):
        """A node with GPUs is named after their type."""
        super()._write_configuration()
        conf, gres_path = self.conf_path.read_text(), self.directory / "gres.conf"
        for node, more in NODES.items():
            conf = conf.replace(f"NodeName={node.name} ", f"NodeName={node.name} {more} ")
        conf = re.sub(r"(NodeName=(\w+) .*Gres=gpu)", r"\1:\2", conf)
        gres_path.write_text(re.sub(r"(NodeName=(\w+) Name=gpu)", r"\1 Type=\2", gres_path.read_text()))
        self.conf_path.write_text(conf)
        self._conf_without_partitions = re.sub(r"PartitionName=.*\n", "", conf)

    def take_up(self, rules):
        done = self.run("sacctmgr", "-i", stdin="\n".join([*rules.sacctmgr_lines, "exit\n"]))
        assert not done.stderr, done.stderr
        self.stop_controller()
        # `sinfo` shows a node only in a partition.
        lines = [*rules.conf_lines, "PartitionName=every Nodes=ALL"]
        self.conf_path.write_text(self._conf_without_partitions + "\n".join(lines) + "\n")
        self.start_controller()

    def run_as_user(self, *command):
        return self.run(*command, user=host.unprivileged_user(), check=False)

    def allocate(self, spec):
        """A Grant, or why there is none. It needs no scheduling cycle, so it is quicker than `launch`."""
        done = self.run_as_user("salloc", "--no-shell", "--immediate", *spec.arguments())
        granted = re.search(r"Granted job allocation (\d+)", done.stderr)
        return self._outcome(granted[1]) if granted else done.stderr.strip()

    def allocate_beside_others(self, spec):
        """Slurm picks nodes first, and then looks at limits. Others' jobs would make it pick again."""
        unusual = ("fat", "v100", "a100")
        counts = [(count, count) for count in range(*spec.nodes)] if spec.nodes else []
        for count, nodes in product((3, 2, 1, 0), [*counts, spec.nodes]):
            for busy in combinations(unusual, count):
                options = [Option("exclude", ",".join(busy))] * bool(busy)
                grant = self.allocate(replace(spec, nodes=nodes, options=(*spec.options, *options)))
                if isinstance(grant, Grant):
                    return grant
        return None

    def launch(self, spec):
        """Likewise, by `sbatch`. The cluster is empty, so a job that waits would wait for ever."""
        done = self.run_as_user("sbatch", "--parsable", "-o/dev/null", *spec.arguments(), "--wrap=sleep 600")
        return done.stderr.strip() if done.returncode else self._outcome(done.stdout.strip())

    def _outcome(self, job_id):
        deadline, waits_since = time.monotonic() + PATIENCE_SECONDS, None
        try:
            while True:
                record = self.run("scontrol", "--oneliner", "show", "job", job_id).stdout
                fields = dict(re.findall(r"(\w+)=(\S*)", record))
                if fields["JobState"] == "RUNNING":
                    tres = dict(
                        item.split("=") for item in fields.get("AllocTRES", fields.get("TRES")).split(",")
                    )
                    sizes = int(tres["cpu"]), int(tres["node"]), read_memory_mb(tres["mem"])
                    return Grant(*sizes, int(tres.get("gres/gpu", 0)), fields["QOS"])
                if fields["Reason"] not in _PASSING_REASONS:
                    waits_since = waits_since or time.monotonic()
                # The backfill scheduler may find a way where the main one has not.
                if time.monotonic() > (waits_since + 3 if waits_since else deadline):
                    return f"it waits with the reason {fields['Reason']}"
                time.sleep(0.1)
        finally:
            self.run("scancel", job_id)
            wait_until(lambda: not self.run("squeue", "-h").stdout, "the job to end")
