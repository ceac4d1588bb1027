"""A key's holder speaks the protocol of a remote `cloche mcp` by hand, and breaks its rules."""

import json
import os
import socket
import struct
from contextlib import ExitStack, closing, suppress

import pytest
from harness import PATIENCE, children_of, wait_until
from own_logs import causes_logged, logged

PART, PACKET, SHUT = 16, 17, 18
DONE, FAILED, FACTS, BEGIN, ENTRY = 127, 11, 128, 129, 134
SANDBOX_OPEN, SESSION_ASK = 64, 65
LINE, STREAM = 0, 1


def numbers(*values):
    return struct.pack(f"<{len(values)}I", *values)


def text(value):
    return numbers(len(value) + 1) + value.encode() + b"\0"


def frame(kind, line, body=b""):
    return numbers(len(body), kind, line) + body


class Tether:
    def __init__(self, service, key=None):
        self.socket = socket.create_connection(("127.0.0.1", service.port), PATIENCE)
        self.reader, self.latest = self.socket.makefile("rb"), 0
        body = json.dumps({"session": True, "writable": True})
        self.socket.sendall(
            "POST /cloche/v1/attach HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n"
            f"Upgrade: cloche-tether/1\r\nX-API-Key: {key or service.env['E2B_API_KEY']}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        self.status = int(self.reader.readline().split()[1])
        while self.reader.readline().strip():
            pass

    def close(self):
        self.reader.close()
        self.socket.close()

    def ask(self, request, body=b"", streams=0):
        """The answer's type and body. Nothing that the request opens is ever closed."""
        line, head = self.latest + 4, numbers(request)
        for kind in [LINE] + [STREAM] * streams:
            self.latest += 4
            head += numbers(kind, self.latest)
        self.socket.sendall(frame(PART, 0, body) + frame(PACKET, 0, head))
        answer = b""
        while start := self.reader.read(12):
            size, kind, place = struct.unpack("<3I", start)
            data = self.reader.read(size)
            if (kind, place) == (PART, line):
                answer += data
            if (kind, place) == (PACKET, line):
                return struct.unpack_from("<I", data)[0], answer
        raise ConnectionError

    def begin(self):
        kind, answer = self.ask(BEGIN, text("name") + numbers(0))
        assert kind == DONE, answer
        return answer[4:-1].decode()

    def report(self, sandbox, event, /, **fields):
        body = text(sandbox) + numbers(1, 0) + text(event) + numbers(0) + text(json.dumps(fields))
        return self.ask(ENTRY, body)[0]


@pytest.fixture
def service(serve, container):
    return serve(container)


def test_client_cannot_speak_for_the_server_or_for_another_sandbox(service):
    with closing(Tether(service)) as tether, closing(Tether(service)) as other:
        sandbox, others = tether.begin(), other.begin()
        assert tether.report(others, "input", path="a") == FAILED
        for event in "network", "approval", "ask", "sandbox", "task", "lifecycle":
            assert tether.report(sandbox, event, change="killed", cause="killed") == FAILED
        forged = {"cause": "killed", "owner": "x", "sandbox": others, "reported": False}
        assert tether.report(sandbox, "input", path="a", **forged) == DONE
        for request in SANDBOX_OPEN, SESSION_ASK:
            assert tether.ask(request, text(others) + numbers(0))[0] == FAILED

        (entry,) = logged(service.home, sandbox, "input")
        assert {key: entry.get(key) for key in forged} == {
            "cause": None,
            "owner": None,
            "sandbox": sandbox,
            "reported": True,
        }
        assert logged(service.home, others, "input") == []
    wait_until(lambda: causes_logged(service.home, sandbox) == ["disconnected"], "its end")


def test_broken_frames_end_only_its_own_connection(service):
    with closing(Tether(service)) as bystander:
        for broken in (
            frame(PACKET, 0),
            frame(PACKET, 4, numbers(FACTS)),
            frame(PACKET, 0, numbers(FACTS, 9, 4)),
            frame(PACKET, 0, numbers(FACTS, LINE, 6)),
            frame(PACKET, 0, numbers(FACTS, *(n for i in range(1, 6) for n in (LINE, 4 * i)))),
            frame(PART, 0, bytes(65536)) * 17,
            frame(SHUT, 0) * 2,
            frame(99, 0),
            numbers(1 << 31, PART, 0),
        ):
            with closing(Tether(service)) as tether, suppress(ConnectionError):
                tether.socket.settimeout(20)  # silence alone would end it after 30 s
                tether.socket.sendall(broken)
                tether.reader.read()
            assert bystander.ask(FACTS)[0] == DONE


def test_what_it_opens_comes_out_of_its_owners_share(service):
    (api,) = children_of(service.process.pid, "cloche-api")
    key = service.output("key", "create", "bystander")
    refused = 0
    with ExitStack() as stack:
        for _ in range(28):  # which ask for 10,000 descriptors
            tether = stack.enter_context(closing(Tether(service)))
            try:
                refused += tether.status != 101 or any(
                    tether.ask(FACTS, streams=2)[0] != DONE for _ in range(125)
                )
            except ConnectionError:
                refused += 1
        assert 0 < refused < 28
        assert len(os.listdir(f"/proc/{api}/fd")) < 7000
        with closing(Tether(service, key)) as other:
            assert other.ask(FACTS)[0] == DONE
    service.output("key", "rm", "bystander")
