"""An agent that has been taken over (tests/hostile) harms neither the host nor a neighbour."""

import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from harness import BASE_SNAPSHOTS, BUILD, HOME, PATIENCE, ROOT, children_of, output_of, wait_until

BREACHES = [
    "garbage",
    "oversized",
    "short-result",
    "false-result",
    "other-result",
    "unasked-ready",
    "own-verdict",
    "unasked-opening",
    "host-message",
    "false-credit",
    "output-flood",
]
STALLS = ["silence", "half-frame", "open-lanes", "stray-flood", "connection-flood"]
SIZE_OF_HALF = r"(?s)^Name:\tcloche-(keeper|relay).*VmHWM:\s*(\d+)"
KEEPER_MAX_KIB = 100 << 10  # with the sanitizers' own


@pytest.fixture
def hostile(cloche, tmp_path, monkeypatch):
    folder = tmp_path / "installed"
    copy = cloche.copied_to(folder)
    shutil.copy(BUILD / "tests/hostile-agent", folder / "cloche-agent")
    if cloche.isolation == "microvm":
        parts = ["initramfs.cpio", "preinit", "agent", "worker.py"]
        subprocess.run(
            [ROOT / "scripts/pack-initramfs", *(folder / f"cloche-{part}" for part in parts)],
            check=True,
        )
    monkeypatch.setenv("ASAN_OPTIONS", os.environ["ASAN_OPTIONS"] + ":quarantine_size_mb=8")
    before = set(BASE_SNAPSHOTS.glob("*"))
    yield copy
    for made in set(BASE_SNAPSHOTS.glob("*")) - before:  # they would crowd out the others
        shutil.rmtree(made)


def stall(hostile, trick):
    """Returns the exit status, the errors and the largest size of the keeper or its relay."""
    with hostile.start("--timeout=0.5", "--", trick) as process:
        # Unlike children_of(), this is quick enough for a keeper that lives half a second.
        def children(pid):
            return Path(f"/proc/{pid}/task/{pid}/children").read_text().split()

        sizes = {}

        def has_ended():
            with suppress(OSError):
                for child in children(process.pid):
                    for pid in child, *children(child):
                        status = Path(f"/proc/{pid}/status").read_text()
                        sizes.update(re.findall(SIZE_OF_HALF, status))
            return process.poll() is not None

        wait_until(has_ended, "its end")
        errors = process.communicate(timeout=PATIENCE)[1]  # the keeper holds them until it exits
    assert len(sizes) == 2, f"no keeper and relay were seen for {trick}: {errors}"
    return process.returncode, errors, max(map(int, sizes.values()))


@pytest.mark.contract
def test_frames_and_files(neighbour, hostile):
    assert output_of(hostile.json("--out=out", "--", "honest")) == "behaved\n"
    assert Path("out/honest").stat().st_mode & 0o7111 == 0

    for trick in BREACHES:
        result = hostile.json("--max-output=1K", "--", trick)
        assert result["exit_code"] == 125, trick
        assert "the guest broke the protocol" in result["error"], trick
        assert len(result.get("stdout", "")) <= 1024

    for name in "../above", "a/../../above", "link", "huge", "many":
        result = hostile.json("--out=out", "--max-artifacts=3", "--", name)
        assert (result["exit_code"], result["error"][:21]) == (125, "collect the artifacts"), name
    assert hostile.json("--out=out", "--", ".git/hooks/x")["artifacts"] == []
    assert (sorted(os.listdir("out")), Path("above").exists()) == (["honest", "many"], False)

    with ThreadPoolExecutor(len(STALLS)) as threads:
        endings = threads.map(lambda trick: stall(hostile, trick), STALLS)
    for trick, (status, errors, keeper_kib) in zip(STALLS, endings, strict=True):
        assert status in (124, 125) and errors and b"\033" not in errors, trick
        assert keeper_kib < KEEPER_MAX_KIB, trick


@pytest.mark.tiers("gvisor")
def test_endless_heap_is_refused(hostile):
    heaps = "templates/python/snapshots/*/state/heap-v1.img"
    before = set(HOME.glob(heaps))
    result = hostile.json("--template=python", "--", "honest")
    assert "its heap is too large" in result["error"]
    assert set(HOME.glob(heaps)) == before


@pytest.mark.tiers("container")
def test_guest_that_talks_and_never_listens_is_ended_long_before_its_timeout(hostile):
    with hostile.start("--timeout=1h", "--", "connection-flood") as process:
        try:
            errors = process.communicate(timeout=PATIENCE / 3)[1]
        finally:
            for keeper in children_of(process.pid):
                os.kill(keeper, signal.SIGKILL)
    assert (process.returncode, b"does not read what it is sent" in errors) == (125, True)
