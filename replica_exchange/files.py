"""Reads the scientist's text files."""

from pathlib import Path

from cluster_state.files import UnreadableFile, read_text
from replica_exchange.errors import BadInput


def read_input(path: Path, most_mb: int, errors: str = "strict") -> str:
    # No pipe will do: paths are relative to the file, and a resumed run reads it again.
    if not path.is_file():
        raise BadInput(f"{path} {'is not a file' if path.exists() else 'does not exist'}.")
    try:
        return read_text(path, most_mb, errors)
    except UnreadableFile as error:
        raise BadInput(f"{error}.") from None
