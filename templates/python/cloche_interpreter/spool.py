"""A pipe that needs no system call to write to: a ring in memory that two processes share.

On gVisor a call costs more than ten prints. A buffer in the kernel's own memory would save those
too, but its end would be lost in a crash, and held back by a long call into C. The server can read
this one whatever has become of the kernel.

The ring holds pieces. Each begins with a byte that UTF-8 never uses, which says what it is. A piece
is published whole, so threads, signal handlers and interrupts cannot tear one.
"""

import mmap
import os
import re
import threading
from collections.abc import Iterator

STDOUT, STDERR, EVENT, MORE_OF_EVENT = b"\xfc", b"\xfd", b"\xfe", b"\xff"
WITHOUT_MARKS = bytes.maketrans(b"\xfc\xfd\xfe\xff", b"\xf8" * 4)  # which is no more valid
RUNS = re.compile(rb"\xfc[^\xfd-\xff]*|\xfd[^\xfc\xfe\xff]*|[\xfe\xff][^\xfc-\xff]*")
RING_BYTES = 1 << 20
# The numbers after the ring. The last is set while the reader comes back without being woken.
WRITTEN, TAKEN, WATCHED = range(3)


def create() -> int:
    fd = os.memfd_create("cloche-spool")
    os.ftruncate(fd, RING_BYTES + mmap.PAGESIZE)
    return fd


class Spool:
    def __init__(self, fd: int) -> None:
        self.ring = mmap.mmap(fd, 0)
        self.numbers = memoryview(self.ring)[RING_BYTES:].cast("Q")
        self.lock = threading.RLock()

    def put(self, mark: bytes, data: bytes, start: int) -> int:
        """Adds what fits of the data from `start` on. Returns how much, or -1 if it is full."""
        numbers = self.numbers
        with self.lock:
            written = numbers[WRITTEN]
            at = written % RING_BYTES
            room = RING_BYTES - max(at, written - numbers[TAKEN])
            if not room:
                return -1
            piece = mark + data[start : start + room - 1].translate(WITHOUT_MARKS)
            size = len(piece)
            # A signal handler may have printed meanwhile. None runs between the next four lines.
            if numbers[WRITTEN] != written:
                return 0
            self.ring[at : at + size] = piece
            numbers[WRITTEN] = written + size
        return size - 1

    def take(self) -> Iterator[tuple[bytes, bytes]]:
        """Marks and their data, with neighbouring pieces of one stream joined."""
        taken, written = self.numbers[TAKEN], self.numbers[WRITTEN]
        at = taken % RING_BYTES
        end = at + written - taken
        data = self.ring[at : min(end, RING_BYTES)] + self.ring[: max(end - RING_BYTES, 0)]
        self.numbers[TAKEN] = written
        for run in RUNS.findall(data):
            yield run[:1], run.replace(run[:1], b"")

    def close(self) -> None:
        self.numbers.release()
        self.ring.close()
