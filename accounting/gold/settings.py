"""The `gold` section of bursar.yml."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import Field, ValidationInfo, field_validator

from accounting.gold.wire import SAFE_TEXT_RULE, is_safe
from accounting.settings import MachineName, Section

DEFAULT_PORT = 7112


class GoldSettings(Section):
    address: str
    key_file: Path
    # The Gold user whose roles apply to our requests.
    actor: str
    machine: MachineName
    # The Gold user who pays for visitors who are not logged in.
    anonymous_user: str | None = None
    timeout_seconds: float = Field(default=30, gt=0, le=3600)
    # How long Gold must be up and show no trace of an unanswered request before it is sent again.
    resend_after_seconds: float = Field(default=120, gt=0, le=86_400)

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str) -> str:
        _split(address)
        return address

    @field_validator("key_file")
    @classmethod
    def _locate_key_file(cls, key_file: Path, info: ValidationInfo) -> Path:
        return Path((info.context or {}).get("directory", ""), os.path.expanduser(key_file))

    @field_validator("actor", "anonymous_user")
    @classmethod
    def _check_user(cls, name: str | None) -> str | None:
        if name is not None and not (name and is_safe(name)):
            raise ValueError(f"write the name of a Gold user, in {SAFE_TEXT_RULE}")
        return name

    @property
    def host_and_port(self) -> tuple[str, int]:
        return _split(self.address)


def _split(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.netloc == address and not set(address) & set("@ "):
            parts.hostname.encode("idna")
            return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        pass
    raise ValueError(f"write HOST or HOST:PORT, such as localhost:{DEFAULT_PORT}")
