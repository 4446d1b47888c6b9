"""What a check found, and what it did and did not look at."""

from dataclasses import dataclass, field
from enum import Enum


class Severity(str, Enum):
    # Jobs would fail, or not get what was meant.
    FAULT = "fault"
    # The site may well intend it.
    WARNING = "warning"
    UNREACHABLE = "unreachable"


class Coverage(str, Enum):
    CHARGED = "charged"
    UNCHARGED = "uncharged"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class DestinationGroup:
    coverage: Coverage
    why: str
    names: list[str]
    # The lines that say how to have them charged.
    remedy: list[str]


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str
    where: str
    message: str


def named(noun: str, names: list[str]) -> str:
    """For what several have in common, which a large portal would not want to read for each."""
    return f"{noun}{'s' * (len(names) > 1)} {', '.join(names)}"


@dataclass
class Report:
    """The findings of `check`, with what it did and did not look at."""

    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: list[str] = field(default_factory=list)
    # Worth knowing, and no reason for `--strict` to fail.
    notes: list[str] = field(default_factory=list)
    destinations: list[DestinationGroup] = field(default_factory=list)

    def add(self, severity: Severity, code: str, where: str, message: str) -> None:
        finding = Finding(severity, code, where, message)
        if finding not in self.findings:
            self.findings.append(finding)

    def fault(self, code: str, where: str, message: str) -> None:
        self.add(Severity.FAULT, code, where, message)

    def warn(self, code: str, where: str, message: str) -> None:
        self.add(Severity.WARNING, code, where, message)

    def passed(self, what: str) -> None:
        self.checked.append(what)

    def skipped(self, what: str) -> None:
        self.not_checked.append(what)

    def note(self, what: str) -> None:
        self.notes.append(what)

    def cover(self, coverage: Coverage, why: str, names: list[str], remedy: list[str]) -> None:
        self.destinations.append(DestinationGroup(coverage, why, names, remedy))
        self.destinations.sort(key=lambda group: list(Coverage).index(group.coverage))

    def count(self, severity: Severity) -> int:
        return sum(finding.severity is severity for finding in self.findings)
