"""Reads Galaxy's files as Galaxy does, with errors that name the file."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cluster_state.files import UnreadableFile, read_with_status
from galaxy_runner.config import ConfigError
from galaxy_runner.yaml_file import YamlError, read_galaxys_yaml

MAX_FILE_MB = 10


def is_xml(path: Path) -> bool:
    """Galaxy goes by the name, whatever is in the file."""
    return ".xml" in path.name


def _content(path: Path) -> bytes:
    try:
        return read_with_status(path, MAX_FILE_MB)[0]
    except UnreadableFile as error:
        raise ConfigError(str(error)) from None


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(_content(path))
    # The last two are for an encoding that the parser lacks.
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise ConfigError(f"{path}: not valid XML ({error})") from None


def read_mapping(path: Path) -> dict[str, Any]:
    return mapping(read_yaml(path), str(path))


def read_yaml(path: Path) -> object:
    content = _content(path)
    if content.lstrip().startswith(b"<") and not content.lstrip().startswith(b"<<"):
        raise ConfigError(f"{path} holds XML, which Galaxy reads only from a file with .xml in its name")
    try:
        return read_galaxys_yaml(content)
    except YamlError as error:
        raise ConfigError(f"{path}: {error}") from None


def mapping(value: object, where: str) -> dict[str, Any]:
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise ConfigError(f"{where}: expected keys with values")
    return {str(key): item for key, item in value.items()}


def listed(value: object) -> list[Any]:
    """Galaxy takes a list, one item, or text with commas."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
