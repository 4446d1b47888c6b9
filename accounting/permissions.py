"""Whether a file that holds a secret is kept from the host's other users."""

import stat
from pathlib import Path


def is_open_to_everyone(path: Path) -> bool:
    """A closed directory on the way protects it too."""
    return _others_may(stat.S_IROTH, path) and all(
        _others_may(stat.S_IXOTH, directory) for directory in path.resolve().parents
    )


def _others_may(permission: int, path: Path) -> bool:
    try:
        return bool(path.stat().st_mode & permission)
    except OSError:
        return False
