"""One request to `goldd`, with a failure that says whether it may have taken effect."""

import codecs
import shlex
import socket
import time
from collections.abc import Iterator, Sequence

from accounting.bank import BankError, Unreachable
from accounting.gold.settings import GoldSettings
from accounting.gold.wire import GarbledReply, Get, Reply, Request, Row, Where, decode, encode
from accounting.permissions import is_open_to_everyone

MAX_REPLY_BYTES = 32 * 2**20
MAX_KEY_FILE_BYTES = 4096
ROWS_PER_PAGE = 2000

REFUSED = 740
NO_FUNDS = 782
_TRUNCATED = 146
_BAD_SIGNATURE = 424
_NOT_AUTHORIZED = 444
_INTERNAL_ERROR = 720


class NoEffect(Unreachable):
    """The request was not sent, or was turned away for a fault that is not the payer's."""


class NotPermitted(NoEffect):
    """The actor lacks a role."""


class NoReply(Unreachable):
    """The request was sent, and Gold may still be working on it."""


class HungUp(NoReply):
    """The other end closed the connection, which `goldd` does once it has committed or rolled back."""


class InternalError(HungUp):
    """Gold failed, perhaps while committing."""


class GoldRefusal(BankError):
    def __init__(self, reply: Reply) -> None:
        super().__init__(f"Gold refused: {reply.message}.")
        self.code = reply.code
        self.reason = reply.message


class ChargeRefused(BankError):
    """The usage stays owed, and any hold stays with it."""


class GoldClient:
    """A sender of requests. It keeps no connection or key, so is safe in threads, forks and tracebacks."""

    def __init__(self, settings: GoldSettings) -> None:
        self.settings = settings

    def __str__(self) -> str:
        return f"Gold at {self.settings.address}"

    def call(self, request: Request, send_by: float | None = None) -> Reply:
        """The successful reply. Nothing is sent after `send_by`, when others may act on its absence."""
        received = self._exchange(encode(request, self.settings.actor, self._read_key()), send_by)
        try:
            reply = decode(received)
        except GarbledReply as error:
            raise HungUp(f"{self} did not answer {request}. {error}") from None
        if reply.failed:
            raise self._failure(request, reply)
        if reply.code == _TRUNCATED:
            raise NoEffect(f"{self} cut its answer to {request} short. Raise its response.chunksize.")
        return reply

    def query(self, object: str, names: Sequence[str], *where: Where, **options: str) -> Sequence[Row]:
        return self.call(Request(object, "Query", [Get(name) for name in names], where, options)).rows

    def scan(self, object: str, names: Sequence[str], *where: Where) -> Iterator[Row]:
        """Like `query`, for any number of objects that have an Id."""
        get = [Get("Id", "Sort"), *(Get(name) for name in names)]
        last_id = 0
        while True:
            page = Request(
                object, "Query", get, [*where, Where("Id", last_id, "GT")], {"Limit": ROWS_PER_PAGE}
            )
            rows = self.call(page).rows
            yield from rows
            if len(rows) < ROWS_PER_PAGE:
                return
            last_id = rows[-1].number("Id")

    def _read_key(self) -> bytes:
        path = self.settings.key_file
        try:
            with path.open("rb") as file:
                content = file.read(MAX_KEY_FILE_BYTES + 1)
        except OSError as error:
            raise NoEffect(f"gold.key_file cannot be read: {error.strerror}.") from None
        # Here and not with the settings, so that jobs and their charges wait, as in an outage.
        if is_open_to_everyone(path):
            raise NoEffect(
                "gold.key_file gives full power over Gold, and everyone on this host can read it: "
                f"run `chmod o-r {shlex.quote(str(path))}`."
            )
        # The key is bytes. Gold's installer drops the spaces around it.
        key = content.removeprefix(codecs.BOM_UTF8).partition(b"\n")[0].strip()
        if len(content) > MAX_KEY_FILE_BYTES:
            raise NoEffect(f"{path} is larger than {MAX_KEY_FILE_BYTES:,} bytes. Copy Gold's etc/auth_key.")
        if not key or b"\0" in key:
            raise NoEffect(f"{path} does not start with Gold's key in plain text. Copy Gold's etc/auth_key.")
        return key

    def _exchange(self, message: bytes, send_by: float | None) -> bytes:
        limit_seconds = self.settings.timeout_seconds
        deadline = time.monotonic() + limit_seconds
        try:
            connection = socket.create_connection(self.settings.host_and_port, limit_seconds)
        except OSError as error:
            raise NoEffect(f"{self} cannot be reached: {error.strerror or error}.") from None
        with connection:
            if send_by is not None and time.time() > send_by:
                raise NoEffect(f"{self} is too slow: the time to send the request ran out.")
            try:
                connection.sendall(message)
                return self._receive(connection, deadline)
            except ConnectionError as error:
                raise HungUp(f"{self} hung up without answering: {error.strerror}.") from None
            except OSError:
                raise NoReply(f"{self} did not answer within {limit_seconds:g} seconds.") from None

    def _receive(self, connection: socket.socket, deadline: float) -> bytes:
        received = bytearray()
        while b"</Envelope>" not in received[-32:]:
            if (seconds_left := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            connection.settimeout(seconds_left)
            if not (piece := connection.recv(2**16)):
                break
            received += piece
            if len(received) > MAX_REPLY_BYTES:
                raise NoReply(f"{self} sent more than {MAX_REPLY_BYTES // 2**20} MB in one reply.")
        return bytes(received)

    def _failure(self, request: Request, reply: Reply) -> Exception:
        if reply.code in (REFUSED, NO_FUNDS):
            return GoldRefusal(reply)
        if reply.code == _BAD_SIGNATURE:
            return NoEffect(f"{self} rejects the key in {self.settings.key_file}. Copy Gold's etc/auth_key.")
        if reply.code == _NOT_AUTHORIZED:
            return NotPermitted(
                f"Gold does not allow {request} to {self.settings.actor}: "
                "give that user a role that does, or use Gold's own commands."
            )
        kind = InternalError if reply.code == _INTERNAL_ERROR else NoEffect
        return kind(f"{self} failed at {request} with code {reply.code}: {reply.message}.")
