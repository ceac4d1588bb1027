"""Signed URLs as a browser uses them: from another origin, in ranges, and as downloads."""

import json
import os
from urllib.parse import unquote

import httpx
import pytest
from e2b import Sandbox

PAGE = {"Origin": "https://app.example"}
PREFLIGHT = PAGE | {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "x-requested-with",
}


def is_readable(response):
    return (
        response.headers.get("Access-Control-Allow-Origin") == "*"
        and "Access-Control-Allow-Credentials" not in response.headers
    )


def check_pages_use_signed_urls(web, sandbox):
    """For a server and for a gateway."""
    upload, download = sandbox.upload_url("a.txt"), sandbox.download_url("a.txt")
    preflight = web.options(upload, headers=PREFLIGHT)
    assert preflight.status_code == 204 and is_readable(preflight)
    assert "POST" in preflight.headers["Access-Control-Allow-Methods"]
    assert preflight.headers["Access-Control-Allow-Headers"] == "*"

    form = {"data": {"note": "ignored"}, "files": {"file": ("../other", b"0123456789")}}
    sent = web.post(upload, headers=PAGE, **form)
    assert sent.json()[0]["path"] == "/home/user/a.txt" and is_readable(sent)
    got = web.get(download, headers=PAGE | {"Range": "bytes=2-4"})
    assert (got.status_code, got.content) == (206, b"234") and is_readable(got)
    for name in "Content-Range", "Content-Disposition", "ETag":
        assert name in got.headers and name in got.headers["Access-Control-Expose-Headers"]
    assert web.head(download, headers=PAGE).headers["Content-Length"] == "10"

    token = {"X-Access-Token": sandbox._envd_access_token}
    expired = sandbox.download_url("a.txt", use_signature_expiration=-5)
    refusals = [
        (web.get(sandbox.download_url("missing"), headers=PAGE), 404, "does not exist"),
        (web.get(expired, headers=PAGE), 401, "expired"),
        (web.get(download.replace("a.txt", "b.txt"), headers=PAGE), 401, "signature"),
        (web.get(download.replace("a.txt", "b.txt"), headers=PAGE | token), 401, "signature"),
        (web.get(upload, headers=PAGE), 401, "signature"),
        (web.post(download, headers=PAGE, content=b"x"), 401, "signature"),
        (web.post(upload, headers=PAGE, files={"photo": b"x"}), 400, 'name its field "file"'),
    ]
    for response, status, words in refusals:
        assert response.status_code == status and is_readable(response)
        assert words in response.json()["message"]
    assert web.head(upload).status_code == 401
    assert sandbox.files.read("a.txt") == "0123456789"

    origin, query = download.split("/files")
    key = {"X-API-Key": os.environ["E2B_API_KEY"]}
    for url, headers in (origin + "/sandboxes" + query, key), (origin + "/files?path=a.txt", token):
        assert web.get(url, headers=headers).status_code == 200
        for refused in web.get(url, headers=headers | PAGE), web.options(url, headers=PREFLIGHT):
            assert refused.status_code == 403 and not is_readable(refused)
    to_port = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": "8000"}
    assert web.get(download, headers=PAGE | to_port).status_code == 403


@pytest.fixture
def web():
    with httpx.Client(trust_env=False, timeout=60) as client:
        yield client


@pytest.fixture
def sandbox(serve, gvisor):
    return Sandbox.create("base", **serve(gvisor).patient)


@pytest.mark.quick
def test_pages_of_any_origin_use_signed_urls_and_nothing_else(web, sandbox):
    check_pages_use_signed_urls(web, sandbox)


def test_ranges(web, sandbox):
    for size in 1000, 256 << 10, 3_000_000:
        data = os.urandom(size)
        sandbox.files.write("data", data)
        url = sandbox.download_url("data")
        for asked, first, end in [
            ("0-0", 0, 1),
            ("10-", 10, size),
            ("-7", size - 7, size),
            (f"-{size + 1}", 0, size),
            ("999-" + "9" * 30, 999, size),
        ]:
            got = web.get(url, headers={"Range": f"bytes={asked}"})
            assert (got.status_code, got.content) == (206, data[first:end])
            assert got.headers["Content-Range"] == f"bytes {first}-{end - 1}/{size}"
        for asked in f"{size}-", "-0", "9" * 30 + "-":
            got = web.get(url, headers={"Range": f"bytes={asked}"})
            assert (got.status_code, got.headers["Content-Range"]) == (416, f"bytes */{size}")
        for ignored in "bytes=5-2", "bytes=0-1,5-6", "bytes=-", "bytes=", "lines=1-2":
            got = web.get(url, headers={"Range": ignored})
            assert (got.status_code, got.content) == (200, data)

    head = web.head(url).headers
    assert (head["Content-Length"], head["Accept-Ranges"]) == (str(size), "bytes")
    for version in head["ETag"], head["Last-Modified"]:
        assert web.get(url, headers={"Range": "bytes=1-", "If-Range": version}).status_code == 206
    sandbox.files.write("data", data[::-1])
    got = web.get(url, headers={"Range": "bytes=1-", "If-Range": head["ETag"]})
    assert (got.status_code, got.content) == (200, data[::-1])

    sandbox.commands.run("truncate -s 5G large && printf end >> large && touch empty")
    got = web.get(sandbox.download_url("large"), headers={"Range": "bytes=-3"})
    assert got.content == b"end" and got.headers["Content-Range"].endswith(f"/{(5 << 30) + 3}")
    assert web.get(sandbox.download_url("empty"), headers={"Range": "bytes=0-"}).status_code == 416
    assert web.get(sandbox.download_url("empty")).content == b""
    got = web.get(sandbox.download_url("/proc/version"), headers={"Range": "bytes=0-4"})
    assert got.content == b"Linux"


def test_a_download_has_its_name_and_is_never_a_page(web, sandbox):
    for name, plain, kind in [
        ("report.PDF", "report.PDF", "application/pdf"),
        ('a";b\\%41\r\nSet-Cookie: c=d', "a__b__41__Set-Cookie: c=d", "application/octet-stream"),
        ("é 1.png", "__ 1.png", "image/png"),
        ("page.html", "page.html", "application/octet-stream"),
        ("worker.js", "worker.js", "application/octet-stream"),
        ("drawing.svg", "drawing.svg", "image/svg+xml"),
    ]:
        web.post(sandbox.upload_url(f"out/{name}"), content=b"<script>alert(1)</script>")
        got = web.get(sandbox.download_url(f"out/{name}"))
        simple, true_name = got.headers["Content-Disposition"].split("; filename*=UTF-8''")
        assert (simple, unquote(true_name)) == (f'attachment; filename="{plain}"', name)
        assert (got.headers["Content-Type"], "Set-Cookie" in got.headers) == (kind, False)
        assert got.headers["Content-Security-Policy"].startswith("sandbox;")
        assert got.headers["X-Content-Type-Options"] == "nosniff"


def test_a_task_logs_a_range_but_not_a_head(web, serve, gvisor):
    service = serve(gvisor)
    _, task = service.request("POST", "/cloche/v1/tasks", {"prompt": "look", "grant": {}})
    sandbox = Sandbox.create("base", metadata={"cloche_task": task["taskID"]}, **service.patient)
    sandbox.files.write("a", "0123456789")
    url = sandbox.download_url("a")
    assert web.head(url).status_code == 200
    assert web.get(url, headers={"Range": "bytes=2-4"}).content == b"234"
    assert web.get(url).status_code == web.head(url).status_code == 200

    lines = (service.home / "tasks" / task["taskID"] / "log").read_text().splitlines()
    moved = [entry for entry in map(json.loads, lines) if entry.get("path") == "a"]
    assert [(entry["event"], entry["size"], entry.get("range")) for entry in moved] == [
        ("input", 10, None),
        ("artifact", 3, "bytes 2-4/10"),
        ("artifact", 10, None),
    ]
