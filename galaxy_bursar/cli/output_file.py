"""Writes a command's result to a file that others may be reading."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from cluster_state.files import replacing
from galaxy_bursar.cli.common import CommandError

if TYPE_CHECKING:
    from galaxy_runner.books import Books


def write_output(path: Path, text: str, config: Path, books: "Books", mode: int = 0o666) -> None:
    """A reader finds the old content or the new, never a part. A file that exists keeps its own mode."""
    target = Path(os.path.realpath(path))
    if target in (own.resolve() for own in (config, books.database.path) if own):
        raise CommandError(f"{path} is bursar's own configuration or database. Name another file.")
    try:
        if path.exists() and not path.is_file():
            raise CommandError(f"{path} is not a regular file. Name a file to write.")
        with replacing(target, mode) as file:
            file.write(text.encode())
    except OSError as error:
        raise CommandError(f"{path} cannot be written: {error.strerror}.") from None
