"""Reads the text files that people hand us, and makes our own survive a power cut."""

import io
import os
from pathlib import Path


class UnreadableFile(Exception):
    """One sentence that names the file and quotes nothing from it."""


def read_text(path: Path, most_mb: int, errors: str = "strict") -> str:
    """UTF-8 with any line ends, also from a pipe."""
    try:
        with path.open("rb") as file:
            content = file.read(most_mb * 1024**2 + 1)
    except OSError as error:
        raise UnreadableFile(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > most_mb * 1024**2:
        raise UnreadableFile(f"{path} is larger than {most_mb:,} MB, the most that is read")
    try:
        # UTF-16, as PowerShell's `>` writes it, is full of these.
        if b"\0" not in content[:100]:
            return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors=errors).read()
    except UnicodeDecodeError:
        pass
    raise UnreadableFile(f"{path} is not UTF-8 text. Save it as UTF-8")


def flush_to_disk(path: Path) -> None:
    """A file's content, or a directory's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
