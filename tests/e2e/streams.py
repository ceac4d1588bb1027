"""Endless answers in lines of JSON, from a route or from a command."""

import json
import socket
from contextlib import contextmanager, suppress
from queue import Empty, Queue
from threading import Thread

from harness import SLOWDOWN


class Lines:
    """Reads on a thread, so that a wait can have a deadline. Empty lines are left out."""

    def __init__(self, stream):
        self.queue, self.seen = Queue(), []
        self.thread = Thread(target=self.read, args=(stream,), daemon=True)
        self.thread.start()

    def read(self, stream):
        with suppress(Exception):  # the test has hung up
            for line in stream:
                if line.strip():
                    self.queue.put(json.loads(line))
        self.queue.put(None)

    def next(self):
        try:
            entry = self.queue.get(timeout=60 * SLOWDOWN)
        except Empty:
            raise AssertionError(f"nothing came after {self.seen[-3:]}") from None
        self.seen += [entry] if entry else []
        return entry

    def until(self, **members):
        while True:
            entry = self.next()
            assert entry, f"it ended without {members}"
            if members.items() <= entry.items():
                return entry

    def to_the_end(self):
        while self.next():
            pass
        return self.seen


@contextmanager
def answer_to(connection, path, key):
    connection.request("GET", path, headers={"X-API-Key": key})
    link, response = connection.sock, connection.getresponse()
    try:
        assert (response.status, response.headers["Content-Type"]) == (200, "application/x-ndjson")
        yield response
    finally:
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)
        connection.close()


@contextmanager
def listening(connection, key, query=""):
    with answer_to(connection, f"/cloche/v1/events{query}", key) as response:
        assert response.readline() == b"\n"
        yield Lines(response)
