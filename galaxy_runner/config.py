"""bursar.yml as checked settings: loading it, and following its edits."""

import logging
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, ValidationInfo, field_validator, model_validator

from accounting.gold.settings import GoldSettings
from accounting.money import MoneySettings
from accounting.settings import BankSettings, Rates
from cluster_state.settings import ClusterSettings, Section
from galaxy_runner.config_file import ConfigError as ConfigError
from galaxy_runner.config_file import FileVersion, read_settled, read_version
from galaxy_runner.config_mistakes import first_mistake
from galaxy_runner.settings import (
    BUILT_IN_FIELDS,
    Defaults,
    DispatchSettings,
    FormField,
    HoldSettings,
    Limits,
    Meaning,
    Partition,
    ProjectName,
    SizingSettings,
    SlurmName,
    WarningSettings,
)
from galaxy_runner.yaml_file import YamlError, read_yaml

log = logging.getLogger(__name__)

DEFAULT_DATABASE = "bursar.sqlite"

_WITH_PASSWORD = re.compile(r"postgresql[^:]*://(?:[^:/]*:.+@|.*[?&](?:ssl)?password=)")
_Model = TypeVar("_Model", bound=BaseModel)


_NO_MORE_CUTS = (
    "it has no effect, so remove it. Time limits are no longer cut: a job holds what it is likely to cost, "
    "and its hold grows as it runs. `holds` sets how, and `holds: {whole: true}` keeps whole limits held"
)

# None of these can hold a secret.
_LOGGED_SECTIONS = {"rates", "bank", "defaults", "limits", "partitions", "dispatch", "holds", "sizing"}


class _Settings(Section):
    """What the file can say."""

    database_url: str = Field(default=DEFAULT_DATABASE, alias="database", validate_default=True, repr=False)
    defaults: Defaults
    partitions: tuple[Partition, ...] = ()
    limits: Limits = Limits()
    form: dict[str, FormField] = Field(default_factory=dict, validate_default=True)
    slurm_accounts: dict[ProjectName, SlurmName] = Field(default_factory=dict)
    rates: Rates = Rates()
    money: MoneySettings | None = None
    bank: BankSettings = BankSettings()
    gold: GoldSettings | None = None
    dispatch: DispatchSettings = DispatchSettings()
    holds: HoldSettings = HoldSettings()
    sizing: SizingSettings = SizingSettings()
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

    @field_validator("rates")
    @classmethod
    def _name_qos_as_slurm_does(cls, rates: Rates) -> Rates:
        """Not in `Rates`, since a stored hold keeps the rates that it was taken at."""
        for name, count in Counter(map(str.lower, rates.qos)).items():
            if count > 1:
                raise ValueError(f"the QoS {name} is listed twice, as Slurm ignores capitals")
        return rates.with_lower_case_qos()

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

    def field_for(self, meaning: Meaning) -> str | None:
        """The name of the form's first field that has this meaning."""
        return next((name for name, field in self.form.items() if field.means == meaning), None)

    @property
    def retired_settings(self) -> dict[str, str]:
        """Those that the file names to no effect, each with what to do."""
        if "min_cut_minutes" not in self.dispatch.model_fields_set:
            return {}
        return {"dispatch.min_cut_minutes": _NO_MORE_CUTS}

    @property
    def bank_sets_prices(self) -> bool:
        """If so, `rates` says nothing of a price, and each takes a request to the bank."""
        return self.gold is not None


def load_config(path: str | os.PathLike[str]) -> Config:
    return _parse(read_settled(path))


class _ClusterOnly(Section):
    cluster: ClusterSettings


def load_cluster_settings(path: Path) -> ClusterSettings:
    """A site that only watches or controls its cluster has no other section, and so needs no `defaults`."""
    file = read_settled(path)
    sections = _sections(file)
    if isinstance(sections, dict) and sections.keys() == {"cluster"}:
        return _validated(_ClusterOnly, {"cluster": sections["cluster"] or {}}, file.path).cluster
    return _parse(file).cluster


class LiveConfig:
    """The last good version of a file. Raises ConfigError only if the first is broken."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._lock = threading.Lock()
        file = read_settled(path)
        self._path = file.path
        self._config = _parse(file)
        _log_retired_settings(self._config)
        # The version that was last taken or refused; None while the file cannot be read.
        self._judged: FileVersion | None = file
        self._last_read, self._unchanged_since = file, time.monotonic()

    def current(self) -> Config:
        """The same object until the file has changed, and the change has settled."""
        with self._lock:
            try:
                file = read_version(self._path)
            except ConfigError as error:
                if self._judged:
                    log.error("Keeping the last good configuration. %s", error)
                self._judged = None
                return self._config
            # The content is compared, since two edits can share a size and a time stamp.
            if file.was_written_since(self._last_read):
                self._last_read, self._unchanged_since = file, time.monotonic()
            if file != self._judged and file.is_finished_edit(self._unchanged_since):
                self._take(file)
            return self._config

    def _take(self, file: FileVersion) -> None:
        self._judged = file
        try:
            old, self._config = self._config, _parse(file)
        except ConfigError as error:
            log.error("Keeping the last good configuration. %s", error)
            return
        _log_retired_settings(self._config)
        if changes := _changes_between(old, self._config):
            log.warning("Reloaded %s, which changed %s", self._path, "; ".join(changes))
        else:
            log.info("Reloaded %s", self._path)


def _log_retired_settings(config: Config) -> None:
    for key, advice in config.retired_settings.items():
        _warn_once(f"{config.path}: {key}: {advice}.")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def _parse(file: FileVersion) -> Config:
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


def _sections(file: FileVersion) -> object:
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


def _changes_between(old: BaseModel, new: BaseModel) -> list[str]:
    """What an edit changed of prices and limits, for the log."""
    before, after = (
        dict(_values("", each.model_dump(include=_LOGGED_SECTIONS, exclude_none=True))) for each in (old, new)
    )
    return [
        f"{name} from {before.get(name, 'none')} to {after.get(name, 'none')}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]


def _values(prefix: str, section: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if key == "partitions" and isinstance(value, tuple):
            yield key, ",".join(each["name"] for each in value) or "none"
            for each in value:
                limits = {name: limit for name, limit in each.items() if name.startswith("max_")}
                yield from _values(f"{key}.{each['name']}.", limits)
        elif isinstance(value, dict):
            yield from _values(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}", value
