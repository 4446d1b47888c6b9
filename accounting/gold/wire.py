"""Gold's protocol, SSSRMAP, as pure functions between values and bytes."""

import base64
import hashlib
import hmac
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from xml.etree import ElementTree

from accounting.bank import Denied, Unreachable

# Gold's `infinity`.
END_OF_TIME = 2**31 - 1
SAFE_TEXT_RULE = "printable ASCII without quotes or backslashes"

_HEAD = (
    b'POST /SSSRMAP3 HTTP/1.1\r\nContent-Type: text/xml; charset="utf-8"\r\n'
    b"Transfer-Encoding: chunked\r\n\r\n"
)
_UNSAFE = re.compile(r"""[^ -~]|['"\\]""")
# Not valid chunking, which is why `http.client` cannot read it: no line break need follow the data.
_REPLY = re.compile(rb"HTTP/1\.[01] \d{3}.*?\r\n\r\n[0-9A-Fa-f]+\r\n(.*</Envelope>)", re.DOTALL)


class UnsafeName(Denied):
    """A name that cannot be sent: Gold pastes values into its SQL unescaped, and signs only ASCII well."""


class GarbledReply(Unreachable):
    pass


def is_safe(text: str) -> bool:
    # Gold takes this one word for SQL's own.
    return text != "NULL" and not _UNSAFE.search(text)


def made_safe(text: str) -> str:
    """For a label that must not keep a job from being booked."""
    return _UNSAFE.sub("_", "NULL_" if text == "NULL" else text)


def require_safe(text: str) -> str:
    if not is_safe(text):
        raise UnsafeName(f"Gold cannot be asked about {text!r}: it takes only {SAFE_TEXT_RULE}.")
    return text


@dataclass(frozen=True)
class Get:
    name: str
    op: str | None = None
    object: str | None = None


@dataclass(frozen=True)
class Where:
    name: str
    value: str | int
    op: str | None = None
    object: str | None = None
    # For a join: the object of which `value` is an attribute.
    subject: str | None = None
    conj: str | None = None
    # Brackets opened before this condition, or closed after it if negative.
    group: int | None = None


def any_of(name: str, values: Sequence[str | int], object: str | None = None) -> list[Where]:
    first, *others = values
    if not others:
        return [Where(name, first, object=object)]
    return [
        Where(name, first, object=object, group=1),
        *(Where(name, value, object=object, conj="Or") for value in others[:-1]),
        Where(name, others[-1], object=object, conj="Or", group=-1),
    ]


@dataclass(frozen=True)
class Request:
    object: str
    action: str
    get: Sequence[Get] = ()
    where: Sequence[Where] = ()
    options: Mapping[str, str | int] = field(default_factory=dict)
    job: Mapping[str, str | int] = field(default_factory=dict)
    joined_object: str | None = None
    set: Mapping[str, str | int] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.object} {self.action}"


class Row(dict[str, str]):
    """One returned object."""

    def __missing__(self, name: str) -> str:
        raise GarbledReply(f"Gold's reply lacks {name}.")

    def credits(self, name: str) -> int:
        """Rounded as `gbalance` does. Gold keeps amounts as doubles, and leaves a null empty."""
        try:
            # Unlike `round`, this refuses 1e999999999 instead of working out its digits.
            return int(Decimal(self[name] or 0).quantize(Decimal(1)))
        except (InvalidOperation, ValueError, OverflowError):
            raise GarbledReply(f"Gold's reply has no number for {name}.") from None

    number = credits

    def flag(self, name: str) -> bool:
        return self[name] == "True"


@dataclass(frozen=True)
class Reply:
    failed: bool
    code: int
    message: str
    # The number of rows, or the amount of a quote, hold, charge, refund or balance.
    count: int | None
    rows: Sequence[Row]


def encode(request: Request, actor: str, key: bytes) -> bytes:
    body = _body(request, actor)
    digest = hashlib.sha1(body.encode()).digest()
    signature = (
        _element("DigestValue", base64.b64encode(digest).decode())
        + _element("SignatureValue", base64.b64encode(hmac.digest(key, digest, "sha1")).decode())
        + _element("SecurityToken", "", type="Symmetric")
    )
    envelope = _parent("Envelope", body + _parent("Signature", signature))
    document = f'<?xml version="1.0" encoding="UTF-8"?>\n{envelope}\n'.encode()
    return b"%b%X\r\n%b0\r\n" % (_HEAD, len(document), document)


def _body(request: Request, actor: str) -> str:
    """Spelled exactly as Gold writes it back out, since that is the text whose signature it checks."""
    parts = [_element("Object", name) for name in (request.object, request.joined_object) if name]
    parts += [_element("Get", "", object=get.object, name=get.name, op=get.op) for get in request.get]
    parts += [_element("Set", value, name=name) for name, value in request.set.items()]
    parts += [
        _element(
            "Where",
            where.value,
            object=where.object,
            name=where.name,
            op=where.op,
            conj=where.conj,
            group=where.group,
            subject=where.subject,
        )
        for where in request.where
    ]
    parts += [_element("Option", value, name=name) for name, value in request.options.items()]
    if request.job:
        properties = "".join(_element(name, value) for name, value in request.job.items())
        parts.append(_parent("Data", _parent("Job", properties)))
    return _parent("Body", _parent("Request", "".join(parts), action=request.action, actor=actor))


def _element(tag: str, text: str | int, /, **attributes: str | int | None) -> str:
    return _parent(tag, _escaped(text), **attributes)


def _parent(tag: str, content: str, /, **attributes: str | int | None) -> str:
    given = "".join(f' {name}="{_escaped(value)}"' for name, value in attributes.items() if value is not None)
    return f"<{tag}{given}>{content}</{tag}>"


def _escaped(value: str | int) -> str:
    return require_safe(str(value)).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def decode(received: bytes) -> Reply:
    envelope = _envelope(received)
    if envelope.find("EncryptedData") is not None:
        raise GarbledReply("Its reply is encrypted. Set security.encryption = false in goldd.conf.")
    response = envelope.find("Body/Response")
    outcome = envelope.findtext("Body/Response/Status/Value")
    code = envelope.findtext("Body/Response/Status/Code", "")
    if response is None or outcome not in ("Success", "Warning", "Failure") or not code.isdecimal():
        raise GarbledReply("Gold's reply has no status.")
    count = response.findtext("Count")
    return Reply(
        failed=outcome == "Failure",
        code=int(code),
        message=" ".join(response.findtext("Status/Message", "").split()).rstrip("."),
        count=Row(Count=count).credits("Count") if count else None,
        rows=[Row({child.tag: child.text or "" for child in datum}) for datum in response.iterfind("Data/*")],
    )


def _envelope(received: bytes) -> ElementTree.Element:
    match = _REPLY.match(received)
    if match is None or b"<!DOCTYPE" in match[1]:
        raise GarbledReply("The reply is cut short, or is not Gold's.")
    try:
        text = match[1].decode()
    except UnicodeDecodeError:
        # Whatever its heading says, Perl writes Latin-1 when every character fits.
        text = match[1].decode("latin-1")
    try:
        return ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise GarbledReply(f"Gold's reply is not XML: {error}.") from None
