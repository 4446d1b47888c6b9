"""Finds what there is to publish in a site's static LDIF."""

import io
import re
from collections import defaultdict
from enum import Enum
from typing import NamedTuple

from ldif import LDIFParser


class BadStaticFile(Exception):
    pass


class Kind(Enum):
    COMPUTING_ELEMENT = "GlueCE"
    VO_VIEW = "GlueVOView"
    SHARE = "GLUE2ComputingShare"


class Target(NamedTuple):
    dn: str
    kind: Kind
    # Empty where the file names none.
    queue: str
    # Whose jobs it counts. With no rule, everybody's.
    rules: tuple[str, ...] = ()


class _Entry(NamedTuple):
    dn: str
    attributes: dict[str, list[str]]

    def all(self, name: str) -> list[str]:
        """Only names and rules are asked for, which have no space in them but may have a comment after."""
        return [re.sub(r"\s+#.*", "", value) for value in self.attributes.get(name.lower(), [])]

    def one(self, name: str) -> str:
        """From the entry, else from its own name or that of an entry above it."""
        in_dn = re.search(rf"(?:^|,)\s*{name}\s*=\s*((?:\\.|[^,])*)", self.dn, re.IGNORECASE)
        return next(iter(self.all(name)), in_dn[1].strip() if in_dn else "")

    def is_named_by(self, name: str) -> bool:
        return self.dn.partition("=")[0].strip().lower() == name.lower()


def glue1_targets(text: str) -> list[Target]:
    entries = _entries(text)
    names = {
        entry.one("GlueCEUniqueID"): entry.one("GlueCEName")
        for entry in entries
        if entry.is_named_by("GlueCEUniqueID")
    }

    def queue_of(element: str) -> str:
        # An id ends in SERVICE-SYSTEM-QUEUE.
        return names.get(element) or element.rpartition("/")[2].split("-", 2)[-1]

    targets = []
    for entry in entries:
        if entry.is_named_by("GlueCEUniqueID"):
            targets.append(Target(entry.dn, Kind.COMPUTING_ELEMENT, queue_of(entry.one("GlueCEUniqueID"))))
        elif entry.is_named_by("GlueVOViewLocalID"):
            keys = dict(key.partition("=")[::2] for key in entry.all("GlueChunkKey"))
            element = keys.get("GlueCEUniqueID") or entry.one("GlueCEUniqueID")
            rules = entry.all("GlueCEAccessControlBaseRule") or [entry.one("GlueVOViewLocalID")]
            targets.append(Target(entry.dn, Kind.VO_VIEW, queue_of(element), tuple(rules)))
    if not targets:
        raise BadStaticFile("it has no GLUE 1 computing element or VO view")
    return targets


def glue2_targets(text: str) -> list[Target]:
    entries = _entries(text)
    rules: defaultdict[str, list[str]] = defaultdict(list)
    for entry in entries:
        if entry.is_named_by("GLUE2PolicyID"):
            share = entry.one("GLUE2MappingPolicyShareForeignKey") or entry.one("GLUE2ShareID")
            rules[share] += entry.all("GLUE2PolicyRule")
    targets = [
        Target(
            entry.dn,
            Kind.SHARE,
            entry.one("GLUE2ComputingShareMappingQueue"),
            tuple(rules[entry.one("GLUE2ShareID")]),
        )
        for entry in entries
        if entry.is_named_by("GLUE2ShareID")
        and "glue2storageshare" not in map(str.lower, entry.all("objectClass"))
    ]
    if not targets:
        raise BadStaticFile("it has no GLUE 2 computing share")
    return targets


def _entries(text: str) -> list[_Entry]:
    if indented := re.search(r"^[ \t]+(dn|objectClass|Glue\w+):", text, re.MULTILINE | re.IGNORECASE):
        number = text.count("\n", 0, indented.start()) + 1
        raise BadStaticFile(f"line {number} is indented, which in LDIF joins it to the line above")
    # BDII takes entries with no empty line between them, so sites have such files.
    spaced = re.sub(
        r"^dn:",
        "\ndn:",
        re.sub(r"^[ \t]+$", "", text, flags=re.MULTILINE),
        flags=re.MULTILINE | re.IGNORECASE,
    )
    parser = LDIFParser(io.BytesIO(spaced.encode()))
    entries = []
    try:
        for dn, values in parser.parse():
            attributes: defaultdict[str, list[str]] = defaultdict(list)
            for name, items in values.items():
                attributes[name.lower()] += [item for item in items if isinstance(item, str)]
            if dn:
                entries.append(_Entry(dn, dict(attributes)))
    except ValueError as error:
        problem = "a line has no colon" if "not found" in str(error) else str(error).rstrip(".")
        raise BadStaticFile(f"entry {parser.records_read} is not LDIF: {problem}") from None
    return entries
