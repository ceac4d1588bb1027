"""Archives from the store open as GNU tar packed them, and a hostile one reaches nothing."""

import hashlib
import io
import json
import os
import shutil
import socket
import stat
import struct
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import BUILD, FIRST_JAIL_ID, PATIENCE, output_of
from images import bring, busybox, entry, folder, hard_link, layers_of, layout, symlink
from probe import targets, without_landlock
from store import Store, client, set_up

IMAGE, RUNTIME, SAVED, SHARED = "1" * 64, "2" * 64, "3" * 20, "4" * 64
MANIFEST = json.dumps(
    {"version": 1, "first_id": FIRST_JAIL_ID, "size": 0, "env": [], "warm_up": "", "recipe": ""}
).encode()
PLAIN_IMAGE = [entry("manifest.json", MANIFEST), folder("rootfs")]
# The words with which the first release packed.
PACK = "tar --create --format=posix --sparse --numeric-owner".split()  # noqa: SIM905
PACK += ["--use-compress-program=zstd -1"]


class Node:
    """A state folder, and cloche-store as a server runs it."""

    def __init__(self, store, s3):
        self.store, self.s3, self.home = store, s3, Path("home").resolve()
        self.program, self.env, self.kernel, self.report = BUILD / "cloche-store", {}, None, b""

    def replace(self, name, stand_in):
        Path("programs").mkdir()
        for each in ("cloche-store", "cloche-unpack"):
            source = BUILD / "tests" / stand_in if each == name else BUILD / each
            shutil.copy(source, f"programs/{each}")
        self.program = "programs/cloche-store"

    def put(self, name, data, notes=None):
        parts = [data[: len(data) // 2], data[len(data) // 2 :]]
        hashes = [hashlib.sha256(part).hexdigest() for part in parts]
        index = json.dumps({"version": 1, "parts": hashes, "notes": notes}).encode()
        for key, value in [*zip(hashes, parts, strict=True), ("index", index)]:
            self.store.objects[f"cloche-v1/{name}/{key}"] = value

    def put_entries(self, name, entries, notes=None):
        with io.BytesIO() as raw:
            with tarfile.open(fileobj=raw, mode="w") as archive:
                for info, data in entries:
                    archive.addfile(info, io.BytesIO(data))
            self.put(name, subprocess.check_output(["zstd"], input=raw.getvalue()), notes)

    def run(self, *words):
        """Returns the error, or nothing."""
        done = subprocess.run(
            [self.program, *words],
            stdin=self.s3.owner,
            capture_output=True,
            env=os.environ | {"CLOCHE_HOME": str(self.home)} | self.env,
            preexec_fn=self.kernel,
            timeout=PATIENCE,
            check=False,
        )
        assert (done.returncode == 0) == (not done.stdout), done.stderr
        assert b"Sanitizer" not in done.stderr
        self.report += done.stderr
        return done.stdout.decode(errors="replace")

    def fetch(self, runtime=""):
        return self.run("fetch", IMAGE, SAVED, "memory", runtime, SAVED)


@pytest.fixture
def node():
    with Store().running() as store:
        set_up(store)
        with client() as s3:
            yield Node(store, s3)


def describe(top):
    """All that tar keeps of each file. The top folder is as new as its arrival."""
    found, names = {}, {}
    for path in sorted([top, *top.rglob("*")]):
        info, name = path.lstat(), str(path.relative_to(top))
        found[name] = [info.st_mode, info.st_uid, info.st_gid, path == top or info.st_mtime_ns]
        found[name].append(names.setdefault(info.st_ino, name))
        if path.is_symlink():
            found[name].append(os.readlink(path))
        elif path.is_file():
            found[name].append(hashlib.sha256(path.read_bytes()).digest())
    return found


def make(path, data=b"data", mode=0o644, owner=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    os.chown(path, owner, owner)
    path.chmod(mode)


def test_what_gnu_tar_packed_opens_whole(node):
    image, runtime, saved = Path("image"), Path("runtime"), Path("saved")
    rootfs = image / "rootfs"
    make(image / "manifest.json", MANIFEST, 0o600)
    for name in ["é", "e\u0301", os.fsdecode(b"\xff\n"), ".wh.kept", "/".join(["long" * 50] * 9)]:
        make(rootfs / name)
    make(rootfs / "closed/file", b"")
    (rootfs / "out").symlink_to("/etc/passwd")
    (rootfs / "far").symlink_to("é" * 200)
    for path in [rootfs, *rootfs.rglob("*")]:
        os.lchown(path, FIRST_JAIL_ID + 1000, FIRST_JAIL_ID + 65534)
    (rootfs / "closed").chmod(0o3500)
    make(rootfs / "sudo", mode=0o6755, owner=FIRST_JAIL_ID)
    os.link(rootfs / "sudo", rootfs / "closed/again")
    make(runtime / "gvisor-bin/program", mode=0o755)
    make(saved / "checksum-v2")
    make(saved / "pages.img", b"", 0o600, FIRST_JAIL_ID)
    with open(saved / "pages.img", "r+b") as pages:
        for number in range(1, 1000):
            os.pwrite(pages.fileno(), number.to_bytes(4, "big"), number << 16)
        pages.truncate(80 << 20)
    os.chown(saved, FIRST_JAIL_ID, FIRST_JAIL_ID)
    saved.chmod(0o700)
    for name, source, members in [
        (f"images/{IMAGE}", image, ["manifest.json", "rootfs"]),
        (f"kits/{RUNTIME}", runtime, ["."]),
        (f"saved/{SAVED}", saved, ["."]),
    ]:
        node.put(name, subprocess.check_output([*PACK, *members], cwd=source))

    assert node.fetch(RUNTIME) == ""
    fetched = node.home / "images" / IMAGE
    assert describe(fetched / "rootfs") == describe(rootfs)
    assert json.loads((fetched / "manifest.json").read_bytes()) == json.loads(MANIFEST)
    assert describe(node.home / "kits" / RUNTIME) == describe(runtime)
    assert describe(fetched / "saved" / SAVED) == describe(saved)
    assert (fetched / "saved" / SAVED / "pages.img").stat().st_blocks * 512 < 8 << 20
    assert (fetched.stat().st_uid, stat.S_IMODE(fetched.stat().st_mode)) == (0, 0o700)


def test_layers_travel_once_and_stay_while_a_template_needs_them(node, own):
    def archives(top):
        keys = (key.split("/") for key in node.store.objects)
        return {f"{top}/{key[2]}" for key in keys if key[1] == top}

    grant = {"SCHILY.xattr.security.capability": "\1\0\0\2\0\x20" + "\0" * 14}
    common = [*busybox(), entry("gone"), entry("ping", b"x", pax_headers=grant)]
    for name in "one", "two":
        bring(own, layout(name, common, [entry(".wh.gone"), entry(name), hard_link("too", name)]))
        assert node.run("push", name) == ""
    layers = {name: layers_of(name) for name in ("one", "two")}
    sent = {layer: describe(layer / "rootfs") for layer in layers["one"] + layers["two"]}
    assert archives("layers") == {f"layers/{layer.name}" for layer in sent}

    node.home.rename("sender")
    assert node.run("pull") == ""
    assert {layer: describe(layer / "rootfs") for layer in Path("home/layers").iterdir()} == sent
    assert os.listxattr(layers["one"][0] / "rootfs/ping") == ["security.capability"]
    result = own.json("--template=two", "--", "sh", "-c", "ls /gone /one /two 2>&-; true")
    assert output_of(result) == "/two\n"

    assert node.run("rm", "one") == ""
    assert node.run("gc") == ""
    assert archives("layers") == {f"layers/{layer.name}" for layer in layers["two"]}


def test_saved_state_with_a_shared_file_goes_there_and_back(node):
    node.put_entries(f"images/{IMAGE}", PLAIN_IMAGE)
    saved = node.home / "images" / IMAGE / "saved" / SAVED
    node.put_entries(f"saved/{SAVED}", [entry("memory", b"own"), entry("disk", b"shared")])
    assert node.fetch() == ""
    os.link(saved / "disk", node.home / "another")
    assert node.run("send", IMAGE, SAVED, "memory", "") == ""
    assert any(key.startswith("cloche-v1/files/") for key in node.store.objects)
    before = describe(saved.rename(node.home / "before"))
    assert node.fetch() == ""
    assert describe(saved) == before
    assert (saved / "disk").stat().st_nlink == 2


def test_saved_state_on_layers_goes_there_and_back_with_a_disk_for_each(node):
    def put_image(*layers):
        manifest = json.loads(MANIFEST) | {"version": 2, "layers": layers}
        node.put_entries(f"images/{IMAGE}", [entry("manifest.json", json.dumps(manifest).encode())])

    base, layer = f"images/{'5' * 64}", f"layers/{'6' * 64}"
    facts = entry("manifest.json", b'{"version": 1, "depth": 1}')
    node.put_entries(base, PLAIN_IMAGE)
    node.put_entries(f"saved/{SAVED}", [entry("disk", b"base"), entry("disk-1", b"layer")])
    put_image(base, "layers/../..")
    assert "is damaged" in node.fetch()
    put_image(base, layer)
    node.put_entries(layer, [facts, entry("rootfs/null", type=tarfile.CHRTYPE, devmajor=1)])
    assert node.fetch().startswith(f"unpack {layer}")
    node.put_entries(layer, [facts, entry("rootfs/whiteout", type=tarfile.CHRTYPE)])
    assert node.fetch() == ""

    saved = node.home / "images" / IMAGE / "saved" / SAVED
    for name in "disk", "disk-1":
        os.link(saved / name, node.home / name)
    node.store.objects.clear()
    assert node.run("send", IMAGE, SAVED, "memory", "") == ""
    before = describe(saved)
    shutil.rmtree(node.home)
    assert node.fetch() == ""
    assert describe(saved) == before
    assert (node.home / base / "rootfs").is_dir()
    assert (node.home / layer / "rootfs/whiteout").is_char_device()
    (kept,) = (node.home / layer).glob("shared-*/disk-1")
    assert kept.samefile(saved / "disk-1")


def test_hostile_archive_is_refused_and_leaves_nothing(node):
    outside = Path("outside").resolve()
    make(outside / "canary")
    before = describe(outside)
    everywhere = [
        [entry("../" * 20 + f"{outside}/canary", b"x")],
        [entry(f"{outside}/canary", b"x")],
        [symlink("rootfs/out", outside), entry("rootfs/out/canary", b"x")],
        [hard_link("rootfs/in", outside / "canary")],
        [entry("rootfs/disk", type=tarfile.BLKTYPE, devmajor=8)],
        [entry("rootfs/whiteout", type=tarfile.CHRTYPE)],
        [entry("rootfs/fifo", type=tarfile.FIFOTYPE)],
        [entry("rootfs/" + "a/" * 200 + "deep")],
        [symlink("manifest.json", outside / "canary")],
        [symlink("saved", outside)],
    ]
    in_image = [
        [hard_link("rootfs/manifest", "manifest.json")],
        [symlink("rootfs", outside)],
        [folder("snapshots")],
    ]
    for entries in everywhere + in_image:
        node.put_entries(f"images/{IMAGE}", PLAIN_IMAGE + entries)
        assert node.fetch().startswith(f"unpack images/{IMAGE}"), entries
        assert os.listdir(node.home / "images") == []
    node.put_entries(f"images/{IMAGE}", PLAIN_IMAGE)
    for entries in everywhere:
        node.put_entries(f"saved/{SAVED}", entries)
        assert node.fetch().startswith(f"unpack saved/{SAVED}"), entries
    node.put(f"saved/{SAVED}", b"no archive" * 100000)
    assert "the archive is damaged" in node.fetch()

    for notes in [{"../" * 20 + f"{outside}/canary": SHARED}, {"disk": "../../outside"}]:
        node.put_entries(f"saved/{SAVED}", [entry("memory")], notes)
        assert "is not a name" in node.fetch()
    assert "is not a name" in node.run("send", IMAGE, "../../../../outside", "files", "")
    assert "is not a name" in node.fetch("../../outside")
    assert describe(outside) == before
    assert [path.name for path in (node.home / "images").glob("*/*/*")] == []


def test_no_file_becomes_set_id_for_the_host(node):
    host_root = {"mode": 0o6755, "uid": 0, "gid": 0}
    marks = {f"SCHILY.xattr.{name}": "y" for name in ("user.overlay.opaque", "trusted.any")}
    program = entry("rootfs/program", b"x", pax_headers=marks, **host_root)
    node.put_entries(f"images/{IMAGE}", [*PLAIN_IMAGE, folder(".", mode=0o777), program])
    node.put_entries(f"kits/{RUNTIME}", [entry("runsc", b"x", **host_root)])
    node.put_entries(f"saved/{SAVED}", [entry("memory", b"x", **host_root)])
    assert node.fetch(RUNTIME) == ""
    image = node.home / "images" / IMAGE
    assert min((image / "rootfs/program").stat()[4:6]) >= FIRST_JAIL_ID
    assert os.listxattr(image / "rootfs/program") == []
    assert stat.S_IMODE(image.stat().st_mode) == 0o700
    for path in (node.home / "kits" / RUNTIME / "runsc", image / "saved" / SAVED / "memory"):
        assert (path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)) == (0, 0o755)


@pytest.mark.parametrize("kernel", [None, without_landlock], ids=["as-is", "no-landlock"])
def test_unpacker_that_is_taken_over_reaches_only_its_folder(node, kernel):
    node.put_entries(f"images/{IMAGE}", PLAIN_IMAGE)
    node.put_entries(f"saved/{SAVED}", [entry("memory")])
    assert node.fetch() == ""
    saved = node.home / "images" / IMAGE / "saved" / SAVED
    shutil.rmtree(saved)
    node.replace("cloche-unpack", "hostile-unpack")
    node.kernel = kernel
    with targets() as aims:
        for thing in ("link", "fifo", "socket"):
            node.put(f"saved/{SAVED}", f"{aims.env['CLOCHE_PROBE']} {thing}".encode())
            assert "left is not something that such an archive can hold" in node.fetch()
            assert not saved.exists()
        node.put(f"saved/{SAVED}", f"{aims.env['CLOCHE_PROBE']} set-id".encode())
        assert node.fetch() == ""
        # It is the root of its own user namespace, which is nobody on the host.
        in_its_jail = ("setuid", "chroot", "make-setuid")
        aims.assert_confined((saved / "report").read_text(), has_folder=True, but=in_its_jail)
    assert (saved / "report").stat().st_uid == FIRST_JAIL_ID
    assert ((saved / "left").stat().st_uid, (saved / "left").stat().st_mode) == (0, 0o100755)


def test_root_parses_no_document_of_the_stores(node):
    """The stand-in strikes wherever it meets a tab, so once for each of these documents."""
    values = {"version": 1, "all": [None, True, False, -(2**63), 0.5, "é\n", {"": []}]}
    tabbed = b"\t" + json.dumps(values).encode()
    files = [entry("manifest.json", b"\t" + MANIFEST), entry("warm-up-env.json", tabbed)]
    node.put_entries(f"images/{IMAGE}", [*files, folder("rootfs")])
    node.put_entries(f"saved/{SAVED}", [entry("manifest.json", tabbed)])
    objects = node.store.objects
    objects["cloche-v1/templates/a"] = json.dumps({"version": 1, "image": IMAGE}).encode()
    record = {"image": IMAGE, "saved": {"bundle": SAVED}}
    objects["cloche-v1/sandboxes/b"] = json.dumps({"version": 1, "record": record}).encode()
    for key in objects:
        objects[key] += b"\t" if objects[key].startswith(b"{") else b""
    node.replace("cloche-store", "hostile-cloche-store")
    with targets() as aims:
        node.env = aims.env | {"CLOCHE_PROBE_AT": "document"}
        fetch = ("fetch", IMAGE, SAVED, "files", "", SAVED)
        for words, count in [(["pull"], 4), (fetch, 2), (["push", "a"], 1), (["gc"], 3)]:
            node.report = b""
            assert node.run(*words) == ""
            assert node.report.count(b"probe end") == count
            aims.assert_confined(node.report)
            objects["cloche-v1/templates/a"] += b"\t"
    for name in ("warm-up-env.json", f"saved/{SAVED}/manifest.json"):
        text = (node.home / "images" / IMAGE / name).read_text()
        assert (json.loads(text), "\t" in text) == (values, False)


def test_damaged_document_is_named(node):
    deep = b'{"version": 1, "a": ' + b"[" * 100 + b"]" * 100 + b"}"
    for text, reason in [
        (b"", "line 1"),
        (b"[1]", "no object"),
        (deep, "nested too deeply"),
        (b'{"version": 2}', "a later release"),
    ]:
        node.store.objects["cloche-v1/templates/a"] = text
        error = node.run("pull")
        assert ("templates/a in the cluster's store" in error, reason in error) == (True, True)


@pytest.mark.parametrize(
    ("length", "result", "body", "reason"),
    [
        (0, 0, b"", ""),
        (0, 7, b"", "gave no answer"),
        (0, -(2**31), b"", "gave no answer"),
        (2**63, 0, b"", "gave no answer"),
        (9, 0, b"short", "broke off"),
        (4, 0, b"\xff" * 4, "not asked for"),
        (0, -5, b"", "x" * 100),
    ],
    ids=["honest", "positive", "no-errno", "huge", "short", "bad-list", "endless-reason"],
)
def test_false_answer_of_a_taken_over_client_is_an_error(node, length, result, body, reason):
    def answer(caller):
        (stream,) = socket.recv_fds(caller, 4096, 1)[1]
        os.write(
            stream, struct.pack("Qi1024s128s0Q", length, result, b"x" * 1024, b"x" * 128) + body
        )
        os.close(stream)

    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ThreadPoolExecutor(1) as thread, ours, theirs:
        node.s3.owner = theirs
        thread.submit(answer, ours)
        error = node.run("gc")
    assert (bool(error), reason in error) == (bool(reason), True)
