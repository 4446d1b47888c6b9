"""Splits a specification into options, whichever way each was spelled."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from galaxy_runner.spec.values import SpecError, shown

_ONLY_PRINTS = "sbatch would print something and submit nothing"
_OTHER_USER = "use Galaxy's drmaa_external_runjob_script to run jobs as another user"
REFUSED = {
    "array": "one Galaxy job is one Slurm job, and an array would run it several times",
    "autocomplete": _ONLY_PRINTS,
    "external": "Slurm would not run Galaxy's job script",
    "gid": _OTHER_USER,
    "gpus-per-socket": "its GPUs cannot be counted beforehand, so use --gres=gpu:N",
    "help": _ONLY_PRINTS,
    "nodefile": "its nodes cannot be counted beforehand, so use --nodelist",
    "ntasks-per-gpu": "it changes the number of tasks or GPUs, so use --ntasks and --gres=gpu:N",
    "ntasks-per-tres": "it changes the number of tasks or GPUs, so use --ntasks and --gres=gpu:N",
    "quiet": "sbatch would not report the job's id",
    "test-only": _ONLY_PRINTS,
    "tres-per-task": "it cannot be priced, so use --cpus-per-task and --gpus-per-task",
    "uid": _OTHER_USER,
    "usage": _ONLY_PRINTS,
    "version": _ONLY_PRINTS,
    "wait": "submission would last as long as the job",
    "wrap": "it would replace Galaxy's job script",
}

INTERPRETED = frozenset(
    {
        *("account", "clusters", "job-name", "partition", "project", "qos", "time"),
        *("cpus-per-task", "mincpus", "nodelist", "nodes", "ntasks", "ntasks-per-node"),
        *("mem", "mem-per-cpu", "mem-per-gpu"),
        *("cpus-per-gpu", "gpus", "gpus-per-node", "gpus-per-task", "gres"),
        *("core-spec", "exclusive", "overcommit", "oversubscribe", "spread-job", "thread-spec"),
        *("extra-node-info", "hint", "ntasks-per-core", "threads-per-core"),
    }
)

# These never take the next word as their value.
_FLAGS = frozenset(
    {
        *("contiguous", "exclusive", "get-user-env", "hold", "ignore-pbs", "nice", "no-kill", "no-requeue"),
        *("oom-kill-step", "overcommit", "oversubscribe", "parsable", "propagate", "reboot", "requeue"),
        *("consolidate-segments", "resv-ports", "spread-job", "spread-segments", "stepmgr"),
        *("use-min-nodes", "verbose"),
    }
)

# Needed only to tell what an abbreviation stands for. Options missing here pass through as well.
_OTHERS = frozenset(
    {
        *("acctg-freq", "batch", "bb", "bbf", "begin", "chdir", "cluster-constraint", "comment"),
        *("constraint", "container", "cores-per-socket", "cpu-freq", "deadline", "delay-boot", "dependency"),
        *("distribution", "error", "exclude", "export", "export-file", "extra"),
        *("gpu-bind", "gpu-freq", "gres-flags", "input", "kill-on-invalid-dep", "licenses"),
        *("mail-type", "mail-user", "mcs-label", "mem-bind", "network"),
        *("ntasks-per-socket", "open-mode", "output", "power", "prefer", "priority", "profile"),
        *("reservation", "segment", "signal", "sockets-per-node", "switches"),
        *("time-min", "tmp", "tres-bind", "wait-all-nodes", "wckey"),
    }
)

_ALIASES = {
    "cluster": "clusters",
    "tasks-per-node": "ntasks-per-node",
    # slurm-drmaa's own names.
    "job_name": "job-name",
    "share": "oversubscribe",
    "time_limit": "time",
}

_KNOWN = INTERPRETED | _FLAGS | _OTHERS | frozenset(REFUSED) | frozenset(_ALIASES)

_SHORT = {
    "A": "account", "a": "array", "B": "extra-node-info", "b": "begin", "C": "constraint",
    "c": "cpus-per-task", "D": "chdir", "d": "dependency", "e": "error", "F": "nodefile", "G": "gpus",
    "H": "hold", "h": "help", "i": "input", "J": "job-name", "k": "no-kill", "L": "licenses",
    "M": "clusters", "m": "distribution", "N": "nodes", "n": "ntasks", "O": "overcommit", "o": "output",
    "p": "partition", "Q": "quiet", "q": "qos", "S": "core-spec", "s": "oversubscribe", "t": "time",
    "V": "version", "v": "verbose", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_LETTERS = {name: letter for letter, name in _SHORT.items()}

# Quotes count only around a whole value: elsewhere slurm-drmaa has always taken them as text.
_WORD = re.compile(r"""(-[^\s="']+=)?(?:"([^"]*)"|'([^']*)')(?=\s|$)|\S+""")


@dataclass(frozen=True)
class Option:
    """One option of a specification, under its long name."""

    name: str
    value: str | None = None

    def argument(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"

    def render(self) -> str:
        if self.value is None:
            return self.argument()
        if self.needs_quotes:
            quote = "'" if '"' in self.value else '"'
            return f"--{self.name}={quote}{self.value}{quote}"
        # slurm-drmaa cuts a long option's value at a second equals sign, but not a short one's.
        if "=" in self.value and self.name in _LETTERS.keys() - _FLAGS and self.value[0] != "-":
            return f"-{_LETTERS[self.name]} {self.value}"
        return self.argument()

    @property
    def needs_quotes(self) -> bool:
        return self.value is not None and bool(re.search(r"""^["']|\s""", self.value))


def split_options(text: str) -> Iterator[Option]:
    """Interpreted options come out under their full names, so that no spelling escapes pricing."""
    words = deque(_words(text))
    while words:
        word = words.popleft()
        if word == ":":
            raise SpecError("heterogeneous jobs (':' between options) are not supported")
        if not re.match(r"--?[A-Za-z]", word):
            raise SpecError(f"{shown(word)} is not an option: write options as --name=value")
        spelled, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("--") and spelled not in _KNOWN:
            yield from _short_options(word, words)
            continue
        name = _full_name(spelled)
        _check_allowed(name)
        kept_name = name if name in INTERPRETED else spelled
        if equals:
            yield Option(kept_name, _nonempty(name, value))
        elif name in _FLAGS or (name not in _KNOWN and not _value_follows(words)):
            yield Option(kept_name)
        else:
            yield Option(kept_name, _next_value(name, words))


def _words(text: str) -> Iterator[str]:
    if not re.sub(r"[\t\r\n]", " ", text).isprintable():
        raise SpecError("the specification holds an invisible or control character: retype it")
    for match in _WORD.finditer(text):
        quoted = match[2] if match[2] is not None else match[3]
        if quoted is not None:
            yield (match[1] or "") + quoted
        elif re.match(r"""(-[^=]+=|-[A-Za-z]+)?["']""", match[0]):
            raise SpecError(f"the quotes in {shown(match[0])} do not enclose a whole value")
        else:
            yield match[0]


def _short_options(word: str, words: deque[str]) -> Iterator[Option]:
    for position, letter in enumerate(word[1:], start=2):
        if letter not in _SHORT:
            raise SpecError(f"{shown(word)} is not an option of sbatch")
        name, rest = _SHORT[letter], word[position:]
        _check_allowed(name)
        if name == "no-kill" and rest:
            yield Option(name, rest)
            return
        if name not in _FLAGS:
            yield Option(name, rest or _next_value(name, words))
            return
        yield Option(name)


def _full_name(spelled: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", spelled):
        raise SpecError(f"{shown(spelled)} is not the name of an option")
    matches = [spelled] if spelled in _KNOWN else [name for name in _KNOWN if name.startswith(spelled)]
    names = sorted({_ALIASES.get(name, name) for name in matches})
    if len(names) > 1:
        raise SpecError(f"--{spelled} could mean --{' or --'.join(names)}: write it in full")
    return names[0] if names else spelled


def _check_allowed(name: str) -> None:
    if name in REFUSED:
        raise SpecError(f"--{name} is not supported: {REFUSED[name]}")


def _value_follows(words: deque[str]) -> bool:
    return bool(words) and not words[0].startswith("-") and words[0] != ":"


def _next_value(name: str, words: deque[str]) -> str:
    return _nonempty(name, words.popleft() if _value_follows(words) else "")


def _nonempty(name: str, value: str) -> str:
    if not value:
        raise SpecError(f"--{name} needs a value")
    return value
