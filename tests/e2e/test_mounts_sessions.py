"""--mount in sandboxes that last: through saves, and while the host's folder changes."""

import json
import os
import shutil
import sqlite3
from pathlib import Path

import pytest
from e2b import Sandbox, SandboxException
from harness import signed
from images import fail, succeed
from service import as_operator
from store import Store
from test_mcp import BASE, connect, in_a_loop
from test_store import cluster, request

SAVES_AT_STOP = "--on-stop=pause"
# Keeps /data/held open, and copies its next line to ~/line whenever ~/ask is written to.
HOLD = """mkfifo ask line
    (exec 3< /data/held; while read -r _ < ask; do read -r text <&3; echo "$text" > line; done
    ) > /dev/null 2>&1 &"""
NEXT_LINE = "echo > ask; cat line"
# Each way in which root might change a mount. It prints those that work.
CHANGES = """exec 2>&-
    sudo sh -c 'echo x > /data/file' && echo written
    sudo touch /data/new && echo created
    sudo mount -o remount,rw /data && echo remounted
    sudo umount /data && echo unmounted
    sudo unshare -Urm sh -c 'mount -o remount,bind,rw /data; echo x > /data/file' && echo unshared
    sudo touch /made && echo control"""


@pytest.fixture(autouse=True)
def data(leaves_nothing_behind):
    Path("data/sub").mkdir(parents=True)
    Path("data/file").write_text("first\n")
    Path("data/held").write_text("1\n2\n3\n4\n5\n")


def create(service, *flags):
    done = service.cloche.command("create", "--mount=data:/data", *flags, "base")
    assert done.returncode == 0, done.stderr
    assert (b"--mount copies" in done.stderr) == (service.isolation == "microvm")
    return Sandbox.connect(done.stdout.decode().strip(), **service.patient)


def sh(sandbox, script):
    return sandbox.commands.run(script).stdout


def replace_file(path, text):
    """As git and most editors do."""
    Path("draft").write_text(text)
    os.replace("draft", path)


@pytest.mark.contract
@in_a_loop
async def test_mcp_keeps_it_through_a_rollback(cloche):
    flags = ["--mount=data:/data", "--mount=data:/home/user/repo/deep/in", "--out=out"]
    async with connect(cloche, BASE, *flags, "--trusted=data", "--receipt=receipt") as tools:
        assert await tools.text("read_file", path="repo/deep/in/file") == "first\n"
        await tools.text("write_file", fails=True, path="/data/file", content="changed")
        await tools.sh("echo kept > repo/deep/note")
        await tools.text("snapshot")
        await tools.sh("rm repo/deep/note")
        replace_file("data/file", "the second\n")
        await tools.text("rollback")
        seen = "first" if cloche.isolation == "microvm" else "the second"  # which has a copy
        assert f"{seen}\nkept\n" in await tools.sh("cat /data/file repo/deep/note")
    assert [str(path) for path in Path("out").rglob("*") if path.is_file()] == [
        "out/repo/deep/note"
    ]
    mounts = [entry for entry in signed("receipt")["inputs"] if entry["event"] == "mount"]
    assert [(entry["path"], entry["labels"]) for entry in mounts[:2]] == [
        ("/data", ["trusted"]),
        ("/home/user/repo/deep/in", ["trusted"]),
    ]


@pytest.mark.contract
def test_root_cannot_change_it_and_saves_keep_it(service):
    sandbox = create(service)
    assert sh(sandbox, CHANGES) == "control\n"
    # envd works as root, and has the disk open, which is where a copy is.
    copies = ["/proc/self/fd/5/folders/0/file"] if service.isolation == "microvm" else []
    for path in "/data/file", *copies:
        with pytest.raises(SandboxException, match=r"(?i)read-only"):
            sandbox.files.write(path, "changed", user="root")
    assert sh(sandbox, "echo kept > note; cat /data/file") == "first\n"
    assert Path("data/file").read_text() == "first\n"
    sandbox.pause()
    sandbox.connect(**service.patient)
    assert sh(sandbox, "cat note /data/file") == "kept\nfirst\n"

    pause = f"/sandboxes/{sandbox.sandbox_id}/pause"
    assert service.request("POST", pause, {"memory": False})[0] == 204
    (saved,) = service.home.glob("images/*/saved/*/files")
    assert (b"/note" in saved.read_bytes(), b"/data" in saved.read_bytes()) == (True, False)
    replace_file("data/file", "the second\n")
    sandbox.connect(**service.patient)
    assert sh(sandbox, "cat note /data/file") == "kept\nthe second\n"


def test_an_open_file_lasts_through_pause_fork_and_restart(gvisor, serve):
    service = serve(gvisor, SAVES_AT_STOP)
    sandbox = create(service)
    sh(sandbox, HOLD)
    assert sh(sandbox, f"cat /data/file; {NEXT_LINE}") == "first\n1\n"
    Path("data/file").write_text("longer than it was\n")
    Path("data/new").touch()
    assert sh(sandbox, "cat /data/file; ls /data") == "longer than it was\nfile\nheld\nnew\nsub\n"

    sandbox.pause()
    replace_file("data/held", "1\nb\nc\nd\ne\nf\n")
    Path("data/file").unlink()
    sandbox.connect()
    assert sh(sandbox, f"{NEXT_LINE}; tail -1 /data/held; ls /data") == "b\nf\nheld\nnew\nsub\n"

    (fork,) = sandbox.fork()
    assert (sh(fork, NEXT_LINE), sh(sandbox, NEXT_LINE)) == ("c\n", "c\n")
    fork.kill()
    service.stop()
    service.start()
    assert sh(sandbox, NEXT_LINE) == "d\n"


def test_nothing_is_lost_if_the_host_takes_an_open_file_away(gvisor, serve):
    service = serve(gvisor, SAVES_AT_STOP)
    sandbox = create(service)
    sh(sandbox, f"{HOLD} (cd /data/sub; sleep 600) > /dev/null 2>&1 & echo kept > note")
    assert sh(sandbox, NEXT_LINE) == "1\n"
    sandbox.pause()
    resume = (service.cloche, "resume", sandbox.sandbox_id)
    Path("data/held").rename("held")
    assert f"{Path('data/held').resolve()} has been removed; put a file back" in fail(*resume)
    Path("data/held").mkdir()
    assert "another kind of file" in fail(*resume)
    Path("data/held").rmdir()
    Path("held").rename("data/held")
    Path("data/sub").rmdir()
    assert "put a folder back" in fail(*resume)
    Path("data/sub").mkdir()
    sandbox.connect()
    assert sh(sandbox, f"{NEXT_LINE}; cat note") == "2\nkept\n"

    replace_file("data/held", "other\n")
    assert sh(sandbox, f"cat /data/held; {NEXT_LINE}") == "other\n3\n"
    assert "is using /data/held" in fail(service.cloche, "pause", sandbox.sandbox_id)
    assert sh(sandbox, NEXT_LINE) == "4\n"
    service.stop()  # which can still save its files
    service.start()
    assert sh(sandbox, "cat note /data/held") == "kept\nother\n"


@pytest.mark.tiers("container", "gvisor")
def test_a_resume_is_refused_until_the_folder_is_back(cloche, serve):
    service = serve(cloche, SAVES_AT_STOP)
    sandbox = create(service)
    sh(sandbox, "echo kept > note")
    service.stop()
    Path("data").rename("away")
    service.start()
    resume = (service.cloche, "resume", sandbox.sandbox_id)
    assert f"{Path('data').resolve()}, which is mounted on /data, has gone" in fail(*resume)
    Path("data").symlink_to("away")
    assert "symbolic link" in fail(*resume)
    Path("data").unlink()
    shutil.copytree("away", "data")
    os.chown("data", 1234, -1)  # whose rights the sandbox would get
    assert "now belongs to another user" in fail(*resume)
    os.chown("data", os.getuid(), -1)
    sandbox.connect()
    assert sh(sandbox, "cat note /data/file") == "kept\nfirst\n"


def test_a_snapshot_has_its_mounts_and_labels_are_read_at_each_start(service):
    def labels_of(sandbox):
        return service.request("GET", f"/cloche/v1/sandboxes/{sandbox.sandbox_id}/labels")[1][
            "labels"
        ]

    sandbox = create(service)
    assert labels_of(sandbox) == ["untrusted"]
    snapshot = sandbox.create_snapshot(**service.patient).snapshot_id
    assert "leave out --mount" in fail(service.cloche, "create", "--mount=data:/other", snapshot)
    Path("data/sub/marked").touch()
    os.setxattr("data/sub/marked", "user.cloche.labels", b"private")
    copy = Sandbox.create(snapshot, **service.patient)
    assert sh(copy, "cat /data/file") == "first\n"
    if service.isolation != "microvm":  # whose memory has the copy that was made before
        assert labels_of(copy) == ["untrusted", "private"]

    plain = Sandbox.create(**service.patient)
    rollback = f"/cloche/v1/sandboxes/{plain.sandbox_id}/rollback"
    assert service.request("POST", rollback, {"snapshotID": snapshot})[0] == 200
    assert sh(plain, "cat /data/file") == "first\n"


def test_saved_files_survive_the_renaming_of_a_folder_above_a_mount(container, serve):
    service = serve(container, SAVES_AT_STOP)
    sandbox = create(service, "--mount=data:/home/user/a/in", "--mount=data:/var/tmp")
    sh(sandbox, "echo kept > a/note; mv a b; touch a")
    status, answer = service.request(
        "POST", f"/sandboxes/{sandbox.sandbox_id}/pause", {"memory": False}
    )
    assert (status, "something else is in its place" in answer["message"]) == (500, True)
    sh(sandbox, "rm a")
    service.stop()
    service.start()
    assert sh(sandbox, "cat b/note a/in/file /var/tmp/file") == "kept\nfirst\nfirst\n"


def test_only_the_operators_seal_names_a_folder(container, serve):
    service = serve(container)
    (service.home / "node-v1").write_text("a" * 16)
    try:
        sandbox = create(service)
        with sqlite3.connect(f"file:{service.home}/state.db?mode=ro", uri=True) as db:
            (doc,) = db.execute("SELECT doc FROM sandboxes").fetchone()
        db.close()
        seal = json.loads(doc)["mounts"]
        assert os.getcwd() not in doc
        assert seal not in str(service.request("GET", f"/sandboxes/{sandbox.sandbox_id}"))

        def status_with(mounts):
            body = {"templateID": "base", "cloche": {"mounts": mounts}}
            return as_operator(service.home, "POST", "/sandboxes", body)[0]

        changed = seal[:40] + ("A" if seal[40] != "A" else "B") + seal[41:]
        assert [status_with(text) for text in (seal, changed, "/etc:/data")] == [201, 403, 403]
        (service.home / "node-v1").write_text("b" * 16)
        assert status_with(seal) == 403
    finally:
        (service.home / "node-v1").unlink()
    assert service.request("POST", "/sandboxes", {"cloche": {"mounts": seal}})[0] == 403
    volumes = {"volumeMounts": [{"name": "data", "path": "/data"}]}
    assert "volumeMounts" in service.request("POST", "/sandboxes", volumes)[1]["message"]
    assert "for itself" in fail(service.cloche, "create", "--mount=data:/proc")
    assert "own keys" in fail(service.cloche, "create", f"--mount={service.home}:/data")


def test_in_a_cluster_it_stays_on_its_node(own, monkeypatch):
    with Store().running() as store, cluster(own, store, monkeypatch) as (_, port):
        mounted, plain = (
            own.command("create", *flags, "image").stdout.decode().strip()
            for flags in (["--mount=data:/data"], [])
        )
        for sandbox in mounted, plain:
            assert request(port, "POST", f"/sandboxes/{sandbox}/pause", {"memory": False})[0] == 204
        stored = [f"cloche-v1/sandboxes/{each}" in store.objects for each in (mounted, plain)]
        assert stored == [False, True]
        assert request(port, "POST", f"/sandboxes/{mounted}/connect", {"timeout": 60})[0] == 201
        assert own.command("exec", mounted, "cat", "/data/file").stdout == b"first\n"
        succeed(own, "rm", mounted, plain)
