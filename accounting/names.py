"""Which names are allowed."""

import re

PROJECT_NAME_RULE = "up to 64 letters, digits, '_', '.' and '-', starting with a letter or a digit"
KEY_RULE = "up to 200 letters, digits and any of _ . : + = / -"

# No space, quote, comma, '%' or leading '-': the name becomes part of a Slurm job name.
_PROJECT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
# No '@': keys stay in the journal for ever, so they must not be addresses.
_KEY = re.compile(r"[A-Za-z0-9_.:+=/-]{1,200}")
# With `mailto:`, brackets or a full stop pasted around it, an address would never match its Galaxy account.
_EMAIL = re.compile(r'[^\s@,;:<>()\[\]"]+@[\w-]+(\.[\w-]+)*')


def is_project_name(text: str) -> bool:
    """Accounts and machines follow the same rule."""
    return _PROJECT_NAME.fullmatch(text) is not None


def is_key(text: str) -> bool:
    return _KEY.fullmatch(text) is not None


def is_email(text: str) -> bool:
    return len(text) <= 255 and text.isprintable() and _EMAIL.fullmatch(text) is not None


def personal_account_name(project: str, user_id: int) -> str:
    """A project's shared account has the project's name. Nobody can choose one with a slash."""
    return f"{project}/user-{user_id}"


def starter_key(user_id: int) -> str:
    """The operation that granted a user's starter allowance. Nobody can choose a key with a space."""
    return f"starter {user_id}"
