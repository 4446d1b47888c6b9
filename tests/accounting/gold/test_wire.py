"""Our requests and Gold's replies, against what a real Gold 2.2.0.7 accepted and sent."""

import re
from xml.etree import ElementTree

import pytest

from accounting.gold.wire import GarbledReply, Get, Request, UnsafeName, Where, decode, encode
from tests.accounting.gold.network import RECORDED_KEY, WIRE, exchange_in, recorded

# Not 25, which is encrypted, nor those that were malformed on purpose.
UNENCRYPTED = sorted(path for path in WIRE.glob("[0-9]*") if not path.name.startswith("25"))
WELL_SIGNED = [path for path in UNENCRYPTED if not 26 <= int(path.name[:2]) <= 30]


def as_request(element):
    objects = [each.text for each in element.iterfind("Object")]

    def by_name(tag):
        return {each.get("name"): each.text or "" for each in element.iterfind(tag)}

    return Request(
        objects[0],
        element.get("action"),
        get=[Get(**each.attrib) for each in element.iterfind("Get")],
        where=[Where(value=each.text, **each.attrib) for each in element.iterfind("Where")],
        options=by_name("Option"),
        job={each.tag: each.text for each in element.iterfind("Data/Job/*")},
        joined_object=objects[1] if objects[1:] else None,
        set=by_name("Set"),
    )


@pytest.mark.parametrize("path", WELL_SIGNED, ids=lambda path: path.stem)
def test_a_request_is_byte_for_byte_the_one_that_gold_accepted(path):
    accepted = exchange_in(path)[0]
    element = ElementTree.fromstring(re.search(rb"<Request .*</Request>", accepted)[0])
    assert encode(as_request(element), element.get("actor"), RECORDED_KEY) == accepted


@pytest.mark.parametrize("path", UNENCRYPTED, ids=lambda path: path.stem)
def test_a_reply_is_understood(path):
    received = exchange_in(path)[1]
    reply = decode(received)
    assert reply.failed == ("fail" in path.name or "unknown" in path.name)
    assert b"<Code>%03d</Code>" % reply.code in received
    assert reply.count is None if reply.failed else b"<Count>%d</Count>" % reply.count in received
    assert bool(reply.rows) == (b"<Data>" in received)


def test_rows():
    assert [row["Project"] for row in decode(recorded(31)[1]).rows] == ["genomics", "closed"]
    with pytest.raises(GarbledReply, match="lacks Charge"):
        decode(recorded(3)[1]).rows[0].credits("Charge")


def test_an_encrypted_reply_names_the_setting():
    with pytest.raises(GarbledReply, match=r"security\.encryption"):
        decode(recorded(25)[1])


def test_no_reply_that_is_cut_short_passes_for_whole():
    whole = recorded(11)[1]
    for length in range(whole.index(b"</Envelope>") + len(b"</Envelope")):
        with pytest.raises(GarbledReply):
            decode(whole[:length])


def test_a_reply_in_latin_1_is_read():
    received = recorded(20)[1].replace(b"nosuch", "Zoë".encode("latin-1"))
    assert decode(received).message == "Project Zoë does not exist"


@pytest.mark.parametrize("name", ["o'brien@example.org", 'a"b', "a\\b", "zoë", "a\nb", "NULL"])
def test_a_name_that_gold_would_misread_is_never_encoded(name):
    for request in (
        Request("User", "Query", where=[Where("Name", name)]),
        Request("Job", "Quote", job={"UserId": name}),
    ):
        with pytest.raises(UnsafeName):
            encode(request, "root", RECORDED_KEY)
