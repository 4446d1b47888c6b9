"""Files read within a size limit, and files replaced whole."""

import errno
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO


class UnreadableFile(Exception):
    """One sentence that names the file and quotes nothing from it."""


def read_with_status(path: Path, most_mb: int) -> tuple[bytes, os.stat_result]:
    """The content, also of a pipe, and the status afterwards, even if another file has taken the name."""
    try:
        with path.open("rb") as file:
            content, status = file.read(most_mb * 1024**2 + 1), os.fstat(file.fileno())
    except OSError as error:
        raise UnreadableFile(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > most_mb * 1024**2:
        raise UnreadableFile(f"{path} is larger than {most_mb:,} MB, the most that is read")
    return content, status


def read_text(path: Path, most_mb: int, errors: str = "strict") -> str:
    """UTF-8 with any line ends."""
    content, _ = read_with_status(path, most_mb)
    # UTF-16, as PowerShell's `>` writes it, is full of these.
    if b"\0" not in content[:100]:
        with suppress(UnicodeDecodeError):
            return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8-sig", errors=errors).read()
    raise UnreadableFile(f"{path} is not UTF-8 text. Save it as UTF-8")


@contextmanager
def replacing(path: Path, mode: int = 0o666, *, is_sole_writer: bool = False) -> Iterator[BinaryIO]:
    """A draft that replaces the file, on disk, if the block ends well. An old file passes its mode on."""
    draft = path.with_name(f".{path.name}.{'sole' if is_sole_writer else os.urandom(4).hex()}.partial")
    draft.unlink(missing_ok=True)  # A sole writer's may be left from one that was killed.
    try:
        with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
            with suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    try:
        flush_to_disk(path.parent)
    except OSError as error:
        # A directory may take files from those who cannot read it, and some file systems flush none.
        if error.errno not in (errno.EACCES, errno.EINVAL):
            raise


def flush_to_disk(path: Path) -> None:
    """A file's content, or a directory's names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
