"""A time limit on PostgreSQL's replies that needs no help from the server.

A frozen server enforces no statement_timeout, and its kernel still answers keepalives, so libpq
would wait for ever. psycopg2's own remedy, a wait callback, is global and would reach into Galaxy.
"""

import math
import os
import socket
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import psycopg2
from psycopg2 import extensions

_CHECK_EVERY_SECONDS = 1
_Reply = TypeVar("_Reply")


class WatchedConnection(extensions.connection):
    """A connection that cuts its own socket, failing the call, when a reply takes too long."""

    reply_limit_seconds = math.inf
    deadline = math.inf

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.cursor_factory = _WatchedCursor
        threading.Thread(
            target=_watch, args=(weakref.ref(self),), name="bursar-watchdog", daemon=True
        ).start()

    def cursor(self, name: Any = None, *arguments: Any, **options: Any) -> Any:
        if name:
            options.setdefault("cursor_factory", _WatchedServerCursor)
        return super().cursor(name, *arguments, **options)

    def commit(self) -> None:
        self.await_reply(super().commit)

    def rollback(self) -> None:
        self.await_reply(super().rollback)

    def await_reply(self, call: Callable[..., _Reply], *arguments: object) -> _Reply:
        self.deadline = time.monotonic() + self.reply_limit_seconds
        try:
            return call(*arguments)
        finally:
            self.deadline = math.inf


class _WatchedCursor(extensions.cursor):
    connection: WatchedConnection

    def execute(self, query: Any, vars: Any = None) -> None:
        self.connection.await_reply(super().execute, query, vars)

    def executemany(self, query: Any, vars_list: Any) -> None:
        self.connection.await_reply(super().executemany, query, vars_list)


class _WatchedServerCursor(_WatchedCursor):
    """Its rows stay on the server, which is asked again for each of these."""

    def fetchmany(self, size: int | None = None) -> list[tuple[Any, ...]]:
        return self.connection.await_reply(super().fetchmany, size)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return self.connection.await_reply(super().fetchall)

    def close(self) -> None:
        self.connection.await_reply(super().close)


def _watch(reference: "weakref.ref[WatchedConnection]") -> None:
    while _keep_watching(reference()):
        time.sleep(_CHECK_EVERY_SECONDS)


def _keep_watching(connection: WatchedConnection | None) -> bool:
    if connection is None or connection.closed:
        return False
    if time.monotonic() > connection.deadline:
        with suppress(OSError, psycopg2.Error), socket.socket(fileno=os.dup(connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)
    return True
