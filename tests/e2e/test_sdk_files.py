"""Files, through the Python SDK and by signed URL."""

import io
import os
from hashlib import sha256

import pytest
from e2b import (
    FileType,
    InvalidArgumentException,
    NotEnoughSpaceException,
    NotFoundException,
    Sandbox,
)
from harness import wait_until
from sdks import IS_OLDER, newer_only

pytestmark = [pytest.mark.both_sdks, pytest.mark.quick]


def test_contents_in_every_form(service):
    sandbox, data = (
        Sandbox.create(**service.patient),
        os.urandom(700_000) + b"\r\n--" + bytes(700_000),
    )
    files = sandbox.files
    info = files.write("a/b/text ü.txt", "text")
    assert (info.name, info.path, FileType(info.type)) == (
        "text ü.txt",
        "/home/user/a/b/text ü.txt",
        FileType.FILE,
    )
    files.write("form", data)
    files.write("stream", io.BytesIO(data))
    files.write("zipped", data, **newer_only(gzip=True))
    assert (
        sandbox.commands.run("sha256sum form stream zipped | cut -c 1-64 | uniq").stdout.strip()
        == sha256(data).hexdigest()
    )
    assert (
        files.read("form", format="bytes")
        == b"".join(files.read("form", format="stream", **newer_only(gzip=True)))
        == data
    )

    names = ['say "hi"', "/tmp/x/y", "~/empty", "form"]
    written = files.write_files(
        [{"path": name, "data": name * (name != "~/empty")} for name in names]
    )
    assert [files.read(info.path) for info in written] == ['say "hi"', "/tmp/x/y", "", "form"]
    assert files.read("/proc/version").startswith("Linux")
    with pytest.raises(NotFoundException):
        files.read("missing")
    sandbox.commands.run("mkfifo fifo")
    for path in "a", "fifo":
        with pytest.raises(InvalidArgumentException):
            files.read(path)


def test_entries(service):
    sandbox = Sandbox.create(**service.patient)
    files = sandbox.files
    assert (files.make_dir("top/deep"), files.make_dir("top/deep")) == (True, False)
    files.write("top/deep/file", "12345", **newer_only(metadata={"Colour": "red"}))
    files.write("/root/theirs", "", user="root")
    sandbox.commands.run("ln -s deep/file top/link")

    info = files.get_info("top/deep/file")
    assert (info.size, info.mode, info.permissions, info.owner, info.group) == (
        5,
        0o644,
        "-rw-r--r--",
        "user",
        "user",
    )
    assert info.modified_time.year >= 2024
    assert IS_OLDER or info.metadata == {"colour": "red"}
    assert (files.get_info("top").owner, files.get_info("/root/theirs").owner) == ("user", "root")
    assert files.get_info("top/link").symlink_target == "/home/user/top/deep/file"
    assert [entry.name for entry in files.list("top")] == ["deep", "link"]
    assert [entry.name for entry in files.list("top", depth=2)] == ["deep", "file", "link"]
    rewritten = files.write("top/deep/file", "anew")
    assert IS_OLDER or not rewritten.metadata

    assert files.rename("top/deep", "/opt/new/place").type == FileType.DIR
    assert (files.read("/opt/new/place/file"), files.exists("top/deep")) == ("anew", False)
    files.remove("/opt/new")
    files.remove("/opt/new")
    assert (files.exists("/opt/new"), files.exists("/opt")) == (False, True)
    for call in files.list, files.get_info, lambda path: files.rename(path, "other"):
        with pytest.raises(NotFoundException):
            call("missing")


def test_watching(service):
    files, events = Sandbox.create(**service.patient).files, []
    files.make_dir("watched")
    watch = files.watch_dir("watched", recursive=True, **newer_only(include_entry=True))

    def saw(name, kind):
        events.extend(watch.get_new_events())
        return next(
            (event for event in events if (event.name, event.type.value) == (name, kind)), None
        )

    files.make_dir("watched/inner")
    wait_until(lambda: saw("inner", "create"), "the folder")
    files.write("watched/inner/file", "text")
    written = wait_until(lambda: saw("inner/file", "write"), "the write")
    assert IS_OLDER or written.entry.name == "file"
    files.rename("watched/inner/file", "watched/moved")
    files.remove("watched/moved")
    wait_until(lambda: saw("inner/file", "rename") and saw("moved", "remove"), "the rest")
    watch.stop()
    with pytest.raises(NotFoundException):
        files.watch_dir("missing")


def test_signed_urls(serve, container):
    service = serve(container)
    other, sandbox = Sandbox.create(), Sandbox.create()
    other.files.write("note", "the other's")

    def send(method, url, body=None):
        return service.request(
            method,
            url.removeprefix(service.url),
            body,
            X_API_Key=None,
            Content_Type="application/octet-stream",
        )

    assert send("POST", sandbox.upload_url("note"), b"text")[0] == 200
    url = sandbox.download_url("note", use_signature_expiration=60)
    assert send("GET", url) == (200, b"text")
    assert send("GET", sandbox.download_url("note", use_signature_expiration=-60)) == (
        401,
        {"code": 401, "message": "signature is already expired"},
    )
    forged = [
        ("GET", url.replace("note", "/etc/shadow")),
        ("GET", url + "&username=root"),
        ("POST", url),
        ("GET", "/files?path=note"),
    ]
    assert [send(*request)[0] for request in forged] == [401] * 4


def test_full_disk(serve, container):
    files = Sandbox.connect(serve(container).output("create", "--disk=1M")).files
    with pytest.raises(NotEnoughSpaceException):
        files.write("large", bytes(20_000_000))
    files.remove("large")
    assert files.read(files.write("small", "fits").path) == "fits"
