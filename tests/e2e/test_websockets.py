"""WebSockets to a host with a secret, and streams that masking must neither change nor hold up."""

import gzip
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
from harness import output_of, third_party
from websockets.sync.server import serve

CANARY = "sk-canary-" + os.urandom(16).hex()
STARS = "*" * len(CANARY)
API = ["--allow=api.test:443-444", "--secret=KEY@api.test", "--secret=KEY@api.test:444"]
TEXT, BINARY, PING, FINAL = 1, 2, 9, 0x80
MASKED = (
    "its answer held a secret's value, so the answer was passed on with * in place of that value"
)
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
        [MASKED],
    )
    assert heads[0]["Authorization"] == f"Bearer {CANARY}"
    assert heads[1]["Sec-WebSocket-Protocol"] == f"realtime, insecure-api-key.{CANARY}"
    assert [head.get("Sec-WebSocket-Extensions") for head in heads] == [None, None]


def test_nodes_client_gets_fragments_masked_and_tells_a_cut_from_a_close(gvisor, world):
    def talk(peer):
        key = peer.request.headers["Authorization"].split()[1]
        peer.send(["é <", key[:7], key[7:20], key[20:] + ">"])
        peer.send(peer.recv())
        if peer.recv() == "cut":
            peer.socket.shutdown(socket.SHUT_RDWR)

    Path("client.mjs").write_text("""
for (const end of ["close", "cut"]) {
    const headers = {authorization: "Bearer " + process.env.KEY};
    const peer = new WebSocket("wss://api.test:444", {headers});
    const long = "sk-canary-".repeat(100000), seen = [];
    peer.onmessage = ({data}) => {
        seen.push(data == long || data);
        peer.send(seen.length == 1 ? long : end);
    };
    const {code} = await new Promise(resolve => peer.onclose = resolve);
    console.log(...seen, code);
}""")
    programs = f"--mount={third_party('node').parents[1]}:/opt/programs"
    flags = [programs, "--in=client.mjs", "--env=OPENSSL_CONF=/dev/null", *API]
    with real_server(world, talk):
        result = world.host(gvisor).sh("/opt/programs/bin/node client.mjs", *flags)
    assert output_of(result) == f"é <{STARS}> true 1000\né <{STARS}> true 1006\n"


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
    assert run(source) == ([f"<{STARS}>"] * (len(CANARY) + 2), [MASKED])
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
    assert run(source) == ([(100_000 + len(CANARY)) * 50 + 1, len(CANARY) * 50], [MASKED])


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
    result = world.host(cloche).python(source, *API)
    assert (output_of(result), result["denied"]) == ("True\n" * len(pieces), [])


def test_secret_that_pauses_is_masked_but_for_its_first_three_bytes(container, world):
    def pausing(handler):
        at = int(handler.path.split("?")[1])
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(CANARY))
        handler.wfile.write(CANARY[:at].encode())
        time.sleep(1)
        handler.wfile.write(CANARY[at:].encode())

    world.routes["/pausing"] = pausing
    script = """for at in 3 4 40; do curl -so $at https://api.test/pausing?$at & done
    wait; cat 3 4 40"""
    result = world.host(container).sh(script, *API)
    assert output_of(result) in (CANARY[:3] + STARS[3:] + STARS * 2, STARS * 3)
    assert [each["reason"] for each in result["denied"]] == [MASKED]


def test_compressed_body_is_refused_however_it_is_announced(container, world):
    def announcing(status, *lines):
        def answer(handler):
            body = gzip.compress(CANARY.encode()) if status == 200 else b""
            head = [f"HTTP/1.1 {status} OK", *lines, f"Content-Length: {len(body)}", "", ""]
            handler.wfile.write("\r\n".join(head).encode() + body * (handler.command == "GET"))

        return answer

    world.routes = {
        "/upper": announcing(200, "content-encoding: GZIP"),
        "/listed": announcing(200, "Content-Encoding: identity, gzip"),
        "/twice": announcing(200, "Content-Encoding: identity", "Content-Encoding: gzip"),
        "/transfer": announcing(200, "Transfer-Encoding: gzip"),
        "/unchanged": announcing(304, "Content-Encoding: gzip"),
        "/plain": lambda h: h.reply(b"plain", Content_Encoding=""),
    }
    script = """status() { curl -so /dev/null -w '%{http_code} ' "$@"; }
    for path in upper listed twice transfer unchanged plain; do status https://api.test/$path; done
    status --head https://api.test/upper"""
    assert output_of(world.host(container).sh(script, *API)) == "502 502 502 502 304 200 200 "
