"""Clones of one snapshot differ, and a snapshot is never trusted beyond what it was made with."""

import dataclasses
import fcntl
import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, output_of, wait_until
from images import bring, busybox, layout

SNAPSHOTS = Path("home/templates/warm/snapshots")


@pytest.fixture
def gvisor(gvisor, at_home):
    """With a small template that has a warm-up, since gVisor boots those that have none."""
    bring(at_home(gvisor), layout("warm", busybox()), "--warm-up=:")
    return at_home(gvisor)


def echo(cloche, text, **options):
    return output_of(cloche.json("--template=warm", "--", "sh", "-c", f"echo {text}", **options))


def snapshots():
    """Each one's folder, and when it was made."""
    return {(path.parent, path.stat().st_mtime_ns) for path in SNAPSHOTS.glob("*/manifest.json")}


def snapshots_made_by(cloche, **options):
    before = snapshots()
    assert echo(cloche, "works", **options) == "works\n"
    return [folder for folder, _ in snapshots() - before]


def remove_snapshots(cloche):
    for folder in SNAPSHOTS.glob(f"{cloche.engine}-*"):
        shutil.rmtree(folder)


@pytest.fixture
def snapshot(gvisor):
    remove_snapshots(gvisor)
    (folder,) = snapshots_made_by(gvisor)
    assert snapshots_made_by(gvisor) == []
    return folder


@pytest.mark.contract
def test_clones_differ_and_know_the_time(cloche):
    source = """
import json, multiprocessing, os, random, secrets, socket, ssl, tempfile, time, uuid
import numpy, pandas
print(json.dumps([time.time(), {
    "random": random.random(),
    "numpy": numpy.random.rand(),
    "default_rng": numpy.random.default_rng().random(),
    "pandas": pandas.Series(range(10000)).sample(5).to_json(),
    "urandom": os.urandom(8).hex(),
    "/dev/urandom": open("/dev/urandom", "rb").read(8).hex(),
    "openssl": ssl.RAND_bytes(8).hex(),
    "uuid": str(uuid.uuid4()),
    "tempfile": tempfile.mktemp(),
    "authkey": multiprocessing.current_process().authkey.hex(),
    "host name": socket.gethostname(),
    "machine id": open("/etc/machine-id").read(),
}]))
"""
    clones = []
    for _ in range(3):
        began = time.time()
        clock, values = json.loads(output_of(cloche.code(source)))
        assert began <= clock <= time.time()
        clones.append(values)
    assert [name for name in clones[0] if len({clone[name] for clone in clones}) < 3] == []


def test_another_runsc_gets_its_own_snapshot(gvisor, snapshot):
    runsc = Path(gvisor.env.get("CLOCHE_RUNSC", BUILD / "runsc")).resolve()
    shutil.copy(runsc, "runsc")
    if (runsc.parent / "gvisor-bin").exists():
        shutil.copytree(runsc.parent / "gvisor-bin", "gvisor-bin")
    other = dataclasses.replace(gvisor, env={**gvisor.env, "CLOCHE_RUNSC": "runsc"})
    assert len(snapshots_made_by(other)) == 1

    shutil.copy(runsc, "runsc")  # an upgrade in place
    assert len(snapshots_made_by(other)) == 1
    assert snapshots_made_by(gvisor) == []


def test_another_agent_gets_its_own_snapshot(gvisor, snapshot):
    other = gvisor.copied_to(".")
    assert len(snapshots_made_by(other)) == 1
    assert snapshots_made_by(other) == []

    with open("cloche-agent", "ab") as agent:
        agent.write(b"\0")
    assert len(snapshots_made_by(other)) == 1


def test_another_processor_gets_its_own_snapshot(gvisor, snapshot):
    def with_cpuinfo(text):
        Path("cpuinfo").write_text(text)
        # The jail needs one /proc that nothing covers.
        Path("proc").mkdir(exist_ok=True)
        script = 'mount -t proc proc proc && mount --bind cpuinfo /proc/cpuinfo && exec "$@"'
        return snapshots_made_by(gvisor, wrapper=["unshare", "--mount", "sh", "-c", script, "-"])

    real = Path("/proc/cpuinfo").read_text()
    assert with_cpuinfo(real) == []
    assert len(with_cpuinfo("flags\t: one_more_feature\n" + real)) == 1


def flip_a_byte(folder):
    state = folder / "state/checkpoint.img"
    data = bytearray(state.read_bytes())
    data[len(data) // 2] ^= 1
    state.write_bytes(data)


def cut_the_largest_file(folder):
    with max((folder / "state").iterdir(), key=lambda path: path.stat().st_size).open("r+") as file:
        file.truncate(4096)


def claim_a_later_format(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "version": 3}))


@pytest.mark.parametrize("damage", [flip_a_byte, cut_the_largest_file, claim_a_later_format])
def test_damaged_snapshot_is_made_again(gvisor, snapshot, damage):
    damage(snapshot)
    assert snapshots_made_by(gvisor) == [snapshot]


def test_snapshot_is_not_replaced_under_a_restore(gvisor, snapshot):
    with ThreadPoolExecutor(1) as thread:
        restoring = os.open(snapshot, os.O_RDONLY)
        try:
            fcntl.flock(restoring, fcntl.LOCK_SH)
            files = {path: path.stat().st_ino for path in snapshot.glob("state/*")}
            (snapshot / "manifest.json").unlink()
            (snapshot / "manifest.json").write_text("{}")
            run = thread.submit(snapshots_made_by, gvisor)
            wait_until(lambda: not (snapshot / "manifest.json").exists(), "its retirement")
            time.sleep(1)
            assert not run.done()
            assert files and files == {path: path.stat().st_ino for path in files}
        finally:
            os.close(restoring)
        assert run.result() == [snapshot]


def test_many_first_runs_share_one_snapshot(gvisor):
    remove_snapshots(gvisor)
    with ThreadPoolExecutor(6) as threads:
        outputs = list(threads.map(echo, [gvisor] * 6, range(6)))
    assert outputs == [f"{n}\n" for n in range(6)]
    assert len(list(SNAPSHOTS.glob("runsc-*"))) == 1
