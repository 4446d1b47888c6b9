"""Loads bursar.yml, and follows its edits."""

import logging
import os
import re
import stat
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator, model_validator

from accounting.gold.settings import GoldSettings
from accounting.permissions import is_open_to_everyone
from accounting.settings import BankSettings, Rates
from cluster_state.settings import ClusterSettings
from galaxy_runner import config_file
from galaxy_runner.config_changes import changes_between
from galaxy_runner.config_mistakes import first_mistake
from galaxy_runner.policy.settings import (
    BUILT_IN_FIELDS,
    Defaults,
    FormField,
    Limits,
    Partition,
    ProjectName,
    Section,
    SlurmName,
)
from galaxy_runner.settings import DispatchSettings, WarningSettings
from galaxy_runner.yaml_file import YamlError, read_yaml

log = logging.getLogger(__name__)

DEFAULT_DATABASE = "bursar.sqlite"
MAX_FILE_MB = 1
_LONGEST_SAVE_SECONDS = 30

_WITH_PASSWORD = re.compile(r"postgresql[^:]*://(?:[^:/]*:.+@|.*[?&](?:ssl)?password=)")
_Model = TypeVar("_Model", bound=BaseModel)


class ConfigError(Exception):
    """One line that names the file and the key, and never a password."""


class _Settings(Section):
    """What the file can say."""

    database_url: str = Field(default=DEFAULT_DATABASE, alias="database", validate_default=True, repr=False)
    defaults: Defaults
    partitions: tuple[Partition, ...] = ()
    limits: Limits = Limits()
    form: dict[str, FormField] = Field(default_factory=dict, validate_default=True)
    slurm_accounts: dict[ProjectName, SlurmName] = Field(default_factory=dict)
    rates: Rates = Rates()
    bank: BankSettings = BankSettings()
    gold: GoldSettings | None = None
    dispatch: DispatchSettings = DispatchSettings()
    warnings: WarningSettings = WarningSettings()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_sections(cls, sections: Any) -> Any:
        if not isinstance(sections, dict):
            return sections
        # An empty `database` or `gold` stays an error: it would quietly open another ledger.
        optional = cls.model_fields.keys() - {"database_url", "gold"}
        kept = {key: value for key, value in sections.items() if value is not None or key not in optional}
        return {"defaults": {}} | kept

    @field_validator("database_url")
    @classmethod
    def _locate_database(cls, database: str, info: ValidationInfo) -> str:
        assert info.context is not None
        return _database_url(database, info.context["directory"])

    @field_validator("gold")
    @classmethod
    def _check_gold(cls, gold: GoldSettings | None, info: ValidationInfo) -> GoldSettings:
        if gold is None:
            raise ValueError("give address, key_file, actor and machine, or remove the section")
        bank = info.data.get("bank", BankSettings())
        if bank.starter_hours:
            raise ValueError("only Gold's own tools give out hours, so remove bank.starter_hours")
        if "machine" in bank.model_fields_set and bank.machine != gold.machine:
            raise ValueError("its machine differs from bank.machine, which can be removed")
        return gold

    @field_validator("partitions")
    @classmethod
    def _check_names(cls, partitions: tuple[Partition, ...]) -> tuple[Partition, ...]:
        for name, count in Counter(partition.name for partition in partitions).items():
            if count > 1:
                raise ValueError(f"{name} is listed twice")
        names = {partition.name for partition in partitions}
        for partition in partitions:
            if unlisted := set(partition.overflow_to) - names:
                raise ValueError(f"{partition.name} overflows to {min(unlisted)}, which must be listed too")
        return partitions

    @model_validator(mode="after")
    def _fit_in_the_pool(self) -> "_Settings":
        """It has the ordinary partition's nodes and limits, and its multiplier unless it has its own."""
        pool, multipliers = self.cluster.pool, self.rates.partitions
        if pool and any(partition.name == pool.name for partition in self.partitions):
            raise ValueError(f"remove {pool.name} from `partitions`: the pool has {pool.ordinary}'s limits")
        if pool and pool.ordinary in multipliers:
            multipliers.setdefault(pool.name, multipliers[pool.ordinary])
        return self

    @field_validator("form")
    @classmethod
    def _add_built_in_fields(cls, fields: dict[str, FormField]) -> dict[str, FormField]:
        return BUILT_IN_FIELDS | fields


class Config(_Settings):
    path: Path


def load_config(path: str | os.PathLike[str]) -> Config:
    return _parse(_read_settled(Path(os.path.abspath(path))))


class _ClusterOnly(Section):
    cluster: ClusterSettings


def load_cluster_settings(path: Path) -> ClusterSettings:
    """A site that only watches or controls its cluster has no other section, and so needs no `defaults`."""
    file = _read_settled(Path(os.path.abspath(path)))
    sections = _sections(file)
    if isinstance(sections, dict) and sections.keys() == {"cluster"}:
        return _validated(_ClusterOnly, {"cluster": sections["cluster"] or {}}, file.path).cluster
    return _parse(file).cluster


class LiveConfig:
    """The last good version of a file. Raises ConfigError only if the first is broken."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(os.path.abspath(path))
        self._lock = threading.Lock()
        file = _read_settled(self._path)
        self._config = _parse(file)
        # The version that was last taken or refused; None while the file cannot be read.
        self._judged: _File | None = file
        self._last_read, self._unchanged_since = file, time.monotonic()

    def current(self) -> Config:
        """The same object until the file has changed, and the change has settled."""
        with self._lock:
            try:
                file = _read(self._path)
            except ConfigError as error:
                if self._judged:
                    log.error("Keeping the last good configuration. %s", error)
                self._judged = None
                return self._config
            # The content is compared, since two edits can share a size and a time stamp.
            if file.was_written_since(self._last_read):
                self._last_read, self._unchanged_since = file, time.monotonic()
            ends_a_line = file.content.endswith(b"\n")
            seconds = config_file.SETTLE_SECONDS if ends_a_line else config_file.UNFINISHED_LINE_SECONDS
            if file != self._judged and config_file.has_settled(file.status, self._unchanged_since, seconds):
                self._take(file)
            return self._config

    def _take(self, file: "_File") -> None:
        self._judged = file
        try:
            old, self._config = self._config, _parse(file)
        except ConfigError as error:
            log.error("Keeping the last good configuration. %s", error)
            return
        if changes := changes_between(old, self._config):
            log.warning("Reloaded %s, which changed %s", self._path, "; ".join(changes))
        else:
            log.info("Reloaded %s", self._path)


def read_bytes(path: Path, max_mb: int) -> bytes:
    """Of any configuration file, ours or Galaxy's."""
    try:
        with path.open("rb") as file:
            return _bounded(file, path, max_mb)
    except OSError as error:
        raise _unreadable(path, error) from error


def _unreadable(path: Path, error: OSError) -> ConfigError:
    return ConfigError(f"{path} cannot be read: {error.strerror}")


def _bounded(file: BinaryIO, path: Path, max_mb: int) -> bytes:
    content = file.read(max_mb * 2**20 + 1)
    if len(content) > max_mb * 2**20:
        raise ConfigError(f"{path} is over {max_mb} MB, the most for a file of its kind")
    return content


@dataclass(frozen=True)
class _File:
    path: Path
    content: bytes = field(repr=False)
    is_open_to_everyone: bool
    status: os.stat_result = field(repr=False, compare=False)

    def was_written_since(self, earlier: "_File") -> bool:
        return self != earlier or self.status.st_mtime_ns != earlier.status.st_mtime_ns


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            content = _bounded(file, path, MAX_FILE_MB)
            # Of the file that was read, even if another has taken its name since.
            return _File(path, content, is_open_to_everyone(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        raise ConfigError(
            f"{path} does not exist: run `bursar init`, or name the file with --config"
        ) from None
    except OSError as error:
        raise _unreadable(path, error) from error


def _read_settled(path: Path) -> _File:
    """Waits for a save to end. A pipe can be read only once, and to its end."""
    file = _read(path)
    started_at = unchanged_since = time.monotonic()
    while stat.S_ISREG(file.status.st_mode) and not config_file.has_settled(
        file.status, unchanged_since, config_file.SETTLE_AT_START_SECONDS
    ):
        if time.monotonic() > started_at + _LONGEST_SAVE_SECONDS:
            raise ConfigError(f"{path} has kept changing for {_LONGEST_SAVE_SECONDS} s: stop what writes it")
        time.sleep(0.05)
        before, file = file, _read(path)
        if file.was_written_since(before):
            unchanged_since = time.monotonic()
    return file


def _parse(file: _File) -> Config:
    settings = _validated(_Settings, _sections(file), file.path)
    if _WITH_PASSWORD.match(settings.database_url) and file.is_open_to_everyone:
        raise ConfigError(
            f"{file.path} holds the database's password, and everyone on this host can read it: "
            "run `chmod o-r` on it, or move the password to ~/.pgpass"
        )
    values = dict(settings)
    if settings.gold:
        values["bank"] = BankSettings(machine=settings.gold.machine)
    return Config.model_construct(settings.model_fields_set, path=file.path, **values)


def _sections(file: _File) -> object:
    try:
        sections = read_yaml(file.content)
    except YamlError as error:
        problem = str(error)
    else:
        return {} if sections is None else sections
    # Outside the handler, so that no traceback leads to an error that quotes the file.
    raise ConfigError(f"{file.path}: {problem}")


def _validated(model: type[_Model], sections: object, path: Path) -> _Model:
    try:
        return model.model_validate(sections, context={"directory": path.parent})
    except ValidationError as error:
        problem = first_mistake(error, model)
    raise ConfigError(f"{path}: {problem}")


def _database_url(database: str, directory: Path) -> str:
    database = database.strip()
    if "\n" in database:
        raise ValueError("write it on one line")
    scheme, separator, rest = database.partition("://")
    if not separator and database and not re.search("[:@=]", database):
        return _sqlite_url(directory / os.path.expanduser(database))
    backend = scheme.partition("+")[0]
    if backend == "sqlite" and re.match(r"/(?!:memory:)[^?]", rest):
        return _sqlite_url(directory / rest[1:])
    if separator and backend in ("postgresql", "postgres"):
        return f"postgresql{scheme.removeprefix(backend)}://{rest}"
    raise ValueError("write the path of an SQLite file, or a URL such as postgresql://HOST/NAME")


def _sqlite_url(path: Path) -> str:
    # In a URL the path would end there, and name another file.
    if "?" in str(path):
        raise ValueError("the path of an SQLite file cannot hold a question mark")
    return f"sqlite:///{path}"
