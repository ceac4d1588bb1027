"""WebSockets to a host with a secret, and streams that masking must neither change nor hold up."""

import hashlib
import json
import os
import shutil
import socket
import struct
import threading
import time
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path

import pytest
import websockets
from harness import output_of
from websockets.sync.server import serve

CANARY = "sk-canary-" + os.urandom(16).hex()
STARS = "*" * len(CANARY)
API = ["--allow=api.test:443-444", "--secret=KEY@api.test", "--secret=KEY@api.test:444"]
TEXT, BINARY, PING, FINAL = 1, 2, 9, 0x80
CLIENT = """
import json, os, sys
sys.path.insert(0, "client.zip")
from websockets.sync.client import connect
KEY = os.environ["KEY"]
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("KEY", CANARY)


@pytest.fixture
def run(cloche, world):
    """Runs Python with the real client, and gives what it printed as JSON, and the denials."""
    package = Path(websockets.__file__).parent
    shutil.make_archive("client", "zip", package.parent, package.name)

    def run(source):
        result = world.host(cloche).python(CLIENT + source, *API, "--in", "client.zip")
        return json.loads(output_of(result)), [each["reason"] for each in result["denied"]]

    return run


@contextmanager
def real_server(world, handler):
    listener = world.inside(socket.create_server, ("0.0.0.0", 444))
    options = {
        "max_size": None,
        "select_subprotocol": lambda _, offers: offers[-1] if offers else None,
    }
    with serve(handler, sock=listener, ssl=world.tls, **options) as server:
        threading.Thread(target=server.serve_forever).start()
        yield


def frame(first_byte, payload):
    payload = payload.encode() if isinstance(payload, str) else payload
    if len(payload) < 126:
        return bytes([first_byte, len(payload)]) + payload
    return struct.pack("!BBQ", first_byte, 127, len(payload)) + payload


def accept(handler, **headers):
    salted = handler.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
    proof = b64encode(hashlib.sha1(salted.encode()).digest()).decode()
    handler.send_response(101)
    headers |= {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": proof}
    for name, value in headers.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.close_connection = True


def read_frame(handler):
    first_byte, size = handler.rfile.read(2)
    xor, payload = handler.rfile.read(4), handler.rfile.read(size & 127)
    return first_byte & 15, bytes(byte ^ xor[at % 4] for at, byte in enumerate(payload))


def test_real_client_and_server_talk_with_the_secret_in_the_handshake(run, world):
    heads = []

    def talk(peer):
        heads.append(peer.request.headers)
        peer.send(f"your key is {CANARY}")
        for message in peer:
            if message == "bye":
                peer.close(1008, f"bad key {CANARY}")
            else:
                peer.send(message)

    source = """
seen = []
for options in (
    {"additional_headers": {"Authorization": f"Bearer {KEY}"}},
    {"subprotocols": ["realtime", f"insecure-api-key.{KEY}"]},
):
    with connect("wss://api.test:444", max_size=None, **options) as peer:
        seen += [peer.recv(), (peer.subprotocol or "").replace(KEY, "KEY")]
        for message in "", "s", "sk-canary-", "é" * 70000, os.urandom(3_000_000):
            peer.send(message)
            assert peer.recv(30) == message
        assert peer.ping().wait(30)
        peer.send("bye")
        try:
            peer.recv()
        except Exception as closed:
            seen += [closed.rcvd.code, closed.rcvd.reason]
print(json.dumps(seen))"""
    with real_server(world, talk):
        seen, denied = run(source)
    greeting, farewell = f"your key is {STARS}", [1008, f"bad key {STARS}"]
    assert (seen, denied) == (
        [greeting, "", *farewell, greeting, "insecure-api-key.KEY", *farewell],
        [],
    )
    assert heads[0]["Authorization"] == f"Bearer {CANARY}"
    assert heads[1]["Sec-WebSocket-Protocol"] == f"realtime, insecure-api-key.{CANARY}"
    assert [head.get("Sec-WebSocket-Extensions") for head in heads] == [None, None]


def test_secret_is_masked_across_fragments_while_pings_pass(run, world):
    pongs = []

    def split(handler):
        accept(handler)
        for at in range(len(CANARY) + 1):
            handler.wfile.write(frame(TEXT, "<" + CANARY[:at]) + frame(FINAL | PING, "there?"))
            pongs.append(read_frame(handler))
            handler.wfile.write(frame(0, "") + frame(FINAL, CANARY[at:] + ">"))
        for byte in frame(FINAL | TEXT, f"<{CANARY}>"):
            handler.wfile.write(bytes([byte]))
            time.sleep(0.002)
        read_frame(handler)

    world.routes["/split"] = split
    source = f"""
with connect("wss://api.test/split") as peer:
    print(json.dumps([peer.recv(30) for _ in range({len(CANARY) + 2})]))"""
    assert run(source) == ([f"<{STARS}>"] * (len(CANARY) + 2), [])
    assert pongs == [(10, b"there?")] * (len(CANARY) + 1)


def test_frame_is_passed_on_before_it_has_all_come(run, world):
    """So its size does not matter. This one claims a terabyte."""

    def endless(handler):
        accept(handler)
        handler.wfile.write(struct.pack("!BBQ", BINARY, 127, 2**40))
        handler.wfile.write((bytes(100_000) + CANARY.encode()) * 50 + b"\n")
        handler.rfile.read(1)

    world.routes["/endless"] = endless
    source = """
peer = connect("wss://api.test/endless", max_size=None).__enter__()
body = b""
for fragment in peer.recv_streaming():
    body += fragment
    if body.endswith(b"\\n"):
        print(json.dumps([len(body), body.count(b"*")]), flush=True)
        os._exit(0)"""
    assert run(source) == ([(100_000 + len(CANARY)) * 50 + 1, len(CANARY) * 50], [])


def test_what_cannot_be_searched_is_refused(run, world):
    def sending(data, **headers):
        return lambda h: (accept(h, **headers), h.wfile.write(data), h.rfile.read(1))

    fine = frame(FINAL | TEXT, "fine")
    world.routes = {
        "/fine": sending(fine),
        "/extended": sending(fine, **{"Sec-WebSocket-Extensions": "permessage-deflate"}),
        "/compressed": sending(frame(FINAL | 0x40 | TEXT, "x")),
    }
    source = """
seen = []
for path in "fine", "extended", "compressed":
    try:
        with connect(f"wss://api.test/{path}") as peer:
            seen.append(peer.recv(30))
    except Exception as error:
        seen.append(type(error).__name__)
print(json.dumps(seen))"""
    seen, denied = run(source)
    assert seen == ["fine", "InvalidStatus", "ConnectionClosedError"]
    assert denied and all("searched for the secret" in reason for reason in denied)


def test_stream_of_any_kind_arrives_unchanged_before_the_server_goes_on(cloche, world):
    pieces = [
        b"data: sk-canary\n\n",
        b'{"text": "sk-canary"}',
        b"plain words",
        b"sk-",
        b"\xff\xfe\x80binary",
        b" " + CANARY[:-1].encode() + b" ",
        b64encode(CANARY[:-2].encode()) + b",",
    ]
    pieces += [bytes([byte]) for byte in b"NzcsS"]  # with which its spellings begin
    received = threading.Semaphore(0)

    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            assert received.acquire(timeout=30)
        handler.wfile.write(b"0\r\n\r\n")

    world.routes = {"/stream": stream, "/next": lambda h: (received.release(), h.reply(b""))}
    source = f"""
import ssl, urllib.request
context = ssl.create_default_context()
get = lambda path: urllib.request.urlopen("https://api.test/" + path, timeout=20, context=context)
stream = get("stream")
for piece in {pieces}:
    print(stream.read(len(piece)) == piece)
    get("next")"""
    assert output_of(world.host(cloche).python(source, *API)) == "True\n" * len(pieces)
