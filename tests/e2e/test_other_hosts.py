"""A paused microVM meets a host that is not quite the one that saved it. Editing its state file
stands in for changing the host."""

import json
import os
import struct
from hashlib import sha256
from pathlib import Path

from harness import HOME
from images import fail

# Places in the monitor's state file.
MAX_LEAF, STEPPING, LEAF_7_EBX, LEAF_7_EDX, TSC_KHZ = 28, 44, 60, 68, 124
FAST_STRINGS, BUFFER_CLEARING = 1 << 9, 1 << 10
AVX512_EXPONENTIALS = 1 << 27  # only the Xeon Phi had these


def reseal(folder):
    """With the first release's checksum, which needs no library."""
    for old in folder.glob("checksum-*"):
        old.unlink()
    digest = sha256()
    for path in sorted(folder.iterdir()):
        digest.update(path.name.encode() + b"\0" + struct.pack("<Q", path.stat().st_size))
        digest.update(b"" if path.name in ("memory", "disk") else path.read_bytes())
    (folder / "checksum-v1").write_text(digest.hexdigest())


def state_file():
    (path,) = HOME.glob("images/*/saved/*/state")
    return path


def word(place):
    return struct.unpack_from("<I", state_file().read_bytes(), place)[0]


def set_words(words):
    data = bytearray(state_file().read_bytes())
    for place, value in words.items():
        struct.pack_into("<I", data, place, value)
    state_file().write_bytes(data)
    reseal(state_file().parent)


def test_paused_microvm_resumes_on_a_host_that_differs(kvm):
    def output(*words):
        done = kvm.command(*words)
        assert (done.returncode, done.stderr) == (0, b"")
        return done.stdout.decode().strip()

    with kvm.serve("base=0"):
        sandbox = output("create", "--disk=64M")
        try:
            output("exec", sandbox, "sh", "-c", "sleep 600 >/dev/null 2>&1 &")
            output("pause", sandbox)
            features = word(LEAF_7_EBX)
            set_words({LEAF_7_EBX: features | AVX512_EXPONENTIALS})
            assert "an instruction set that this host lacks" in fail(kvm, "resume", sandbox)

            edited = {
                MAX_LEAF: word(MAX_LEAF) - 1,
                STEPPING: word(STEPPING) ^ 1,
                LEAF_7_EBX: features ^ FAST_STRINGS,
                LEAF_7_EDX: word(LEAF_7_EDX) ^ BUFFER_CLEARING,
            }
            set_words(edited)
            rate = word(TSC_KHZ)
            set_words({TSC_KHZ: rate * 9 // 10})
            if (done := kvm.command("resume", sandbox)).returncode:
                assert b"cannot be scaled" in done.stderr
                assert "tsc_scale" not in Path("/proc/cpuinfo").read_text()
                set_words({TSC_KHZ: rate - rate // 5000})
                output("resume", sandbox)
            assert output("exec", sandbox, "sh", "-c", "sleep 0.1; pgrep -xc sleep") == "1"

            output("pause", sandbox)
            assert {place: word(place) for place in edited} == edited
        finally:
            output("rm", sandbox)


def test_doctor_knows_the_kernels_that_start_machines_slowly(kvm):
    release = tuple(int(part) for part in os.uname().release.split("-")[0].split(".")[:2])
    is_slow = (6, 0) <= release < (6, 12) and "favordynmods" not in Path("/proc/mounts").read_text()
    done = kvm.command("doctor", "--json", env={"CLOCHE_HOME": "empty"})
    assert ("favordynmods" in json.loads(done.stdout)["kvm"].get("warning", "")) == is_slow
