import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from celery_watermarks.mailboxes import Envelope, RemoteError, envelope_pb2
from celery_watermarks.mailboxes.showing import show
from tests.mailboxes import shop_pb2

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
ORDERS = st.builds(shop_pb2.Order, id=st.integers(0, 2**62), customer=st.text())

# Version 1, as every later release must read it.
WRITTEN = (
    b"\x08\x01\x12\x0bshop.Orders\x1a\x03Get\x22\x01k\x2a\x01c\x32\x02me\x3a\x06\x0a\x01a\x12\x01b"
    b'\x42\x1c\x0a\x08{"id":7}\x12\x10application/json'
)
READ = Envelope(
    service="shop.Orders",
    method="Get",
    idempotency_key="k",
    correlation_id="c",
    reply_to="me",
    headers={"a": "b"},
    payload={"id": 7},
)


def test_the_wire_format_is_fixed():
    assert Envelope.from_bytes(WRITTEN) == READ
    assert READ.to_bytes() == WRITTEN


def test_unknown_fields_are_ignored():
    assert Envelope.from_bytes(WRITTEN + b"\x9a\x06\x05later") == READ


@given(JSON | st.binary() | ORDERS, st.text(), st.dictionaries(st.text(), st.text(), max_size=2))
def test_an_envelope_comes_back_as_it_was_sent(payload, text, headers):
    sent = Envelope(payload=payload, service=text, headers=headers)
    read = Envelope.from_bytes(sent.to_bytes())
    assert (read.payload, read.service, read.headers, read.malformed) == (
        payload,
        text,
        headers,
        "",
    )


@given(st.binary(max_size=20), st.integers(0, len(WRITTEN)))
def test_no_bytes_make_the_reader_raise(noise, at):
    data = WRITTEN[:at] + noise + WRITTEN[at + len(noise) :]
    assert Envelope.from_bytes(data).original == data


def test_an_error_takes_the_place_of_the_payload():
    read = Envelope.from_bytes(Envelope(error=RemoteError("gone", "Bad \ud800.")).to_bytes())
    with pytest.raises(RemoteError) as raised:
        read.result()
    assert (raised.value.code, raised.value.message) == ("gone", "Bad \\ud800.")


def test_a_type_that_this_process_lacks_stays_bytes():
    read = Envelope.from_bytes(Envelope(payload=b"\x08\x01", payload_type="this.Zen").to_bytes())
    assert (read.payload, read.payload_type) == (b"\x08\x01", "this.Zen")


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"version": 2}, "its version is 2"),
        ({"payload": {"data": b"{", "content_type": "application/json"}}, "not JSON"),
        ({"payload": {"data": b"[" * 200_000, "content_type": "application/json"}}, "recursion"),
        (
            {
                "payload": {
                    "data": b"\xff",
                    "content_type": "application/x-protobuf",
                    "message_type": "testshop.Order",
                }
            },
            "no testshop.Order",
        ),
    ],
)
def test_a_malformed_envelope_says_why_and_keeps_its_reply_address(fields, why):
    data = envelope_pb2.Envelope(**{"version": 1, "reply_to": "me", **fields}).SerializeToString()
    read = Envelope.from_bytes(data)
    assert why in read.malformed
    assert read.reply_to == "me"


def test_an_operator_is_shown_the_route_the_payload_and_the_headers():
    headers = {"a": "b", "idempotency_key": "k", "correlation_id": "c", "reply_to": "me"}
    assert show(WRITTEN) == ("shop.Orders.Get", '{"id": 7}', headers)
    assert show(Envelope(payload=shop_pb2.Order(id=7)).to_bytes()).payload == "id: 7"
    assert show(Envelope(payload=b"\xff").to_bytes()) == (None, "b'\\xff'", {})
    assert show(b"\xff") is None


def test_the_generated_code_has_the_fields_of_the_proto_file():
    proto = Path(envelope_pb2.__file__).with_name("envelope.proto").read_text()
    messages = envelope_pb2.DESCRIPTOR.message_types_by_name.values()
    generated = [(field.name, str(field.number)) for each in messages for field in each.fields]
    assert sorted(re.findall(r"(\w+) = (\d+);", proto)) == sorted(generated)


WITHOUT_PROTOBUF = """
import sys
sys.modules["google.protobuf"] = None
from celery import Celery
from click.testing import CliRunner
from celery_watermarks import ConfigurationError
from celery_watermarks.cli import watermarks
from celery_watermarks.mailboxes import Client, Ingress, Mailbox
assert "ingress" in CliRunner().invoke(watermarks, ["--help"], catch_exceptions=False).output
for kind in (Client, Ingress, Mailbox):
    try:
        kind(Celery(), "orders")
    except ConfigurationError as error:
        print(error)
"""


def test_without_protobuf_all_imports_and_an_error_names_the_extra():
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_PROTOBUF], text=True)
    assert said.count("pip install 'celery-watermarks[protobuf]'") == 3
