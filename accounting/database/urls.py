"""Database URLs, read and shown so that no part of a password can reach a message."""

import re

from sqlalchemy import URL, exc, make_url

SQLITE_FORM = "sqlite:///FILE"
POSTGRESQL_FORM = "postgresql://USER:PASSWORD@HOST/NAME"

# A further '@' means that the password was cut short, and its rest taken for the host.
_ONE_LOGIN = re.compile(r"[\w+]+://([^:/?]*(:[^@]*)?@)?[^@]*")
_PARAMETERS_THAT_LOCATE = ("host", "hostaddr", "port", "dbname", "user", "service", "options")


class InvalidDatabaseUrl(ValueError):
    pass


def parse_url(text: str, subject: str = "The database", *, allows_sqlite: bool = True) -> URL:
    """Whatever driver the text names, PostgreSQL gets psycopg2. No error repeats the text."""
    forms = f"{SQLITE_FORM} or {POSTGRESQL_FORM}" if allows_sqlite else POSTGRESQL_FORM
    expected = f"{subject} must be given as {forms}"
    text = text.strip()
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        url = URL.create("unknown")
    backend = url.get_backend_name()
    if backend == "sqlite" and allows_sqlite and url.database not in (None, "", ":memory:"):
        return url
    if not text.startswith("postgres") or backend not in ("postgres", "postgresql", "unknown"):
        raise InvalidDatabaseUrl(f"{expected}.")
    if backend == "unknown" or not _ONE_LOGIN.fullmatch(text) or _has_stray_password(url):
        raise InvalidDatabaseUrl(
            f"{expected}. In a password, write '@' as %40, '&' as %26 and '%' as %25; "
            "before any parameters, write '?'."
        )
    if not _has_only_libpqs_parameters(url):
        raise InvalidDatabaseUrl(
            f"{expected}, and after '?' only with parameters that PostgreSQL knows. "
            "In a password there, write '&' as %26."
        )
    return url.set(drivername="postgresql+psycopg2")


def without_password(url: URL) -> str:
    """Enough to find the database, and to tell it from another."""
    query = {name: value for name, value in url.query.items() if name in _PARAMETERS_THAT_LOCATE}
    return url.set(drivername=url.get_backend_name(), query=query).render_as_string()


def _has_stray_password(url: URL) -> bool:
    """After a wrong separator, `password=…` is part of a name or a value, which errors quote."""
    parts = [str(part) for part in (url.username, url.password, url.host, url.database, *url.query.values())]
    return any("password=" in part.lower() or "\0" in part for part in parts)


def _has_only_libpqs_parameters(url: URL) -> bool:
    import psycopg2.extensions

    try:
        psycopg2.extensions.make_dsn(None, **dict.fromkeys(url.query, ""))
    except (psycopg2.ProgrammingError, TypeError):
        return False
    return True
