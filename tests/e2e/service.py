"""A server with the HTTP API on loopback, and the SDKs pointed at it."""

import http.client
import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from harness import HOME, PATIENCE, wait_until


def link_templates(source, home, names):
    """Cloche's own, with their snapshots so far. Each file takes time, and python has most."""
    for folder in "images", "templates":
        (home / folder).mkdir(0o700)
    for name in names:
        link = source / "templates" / name
        subprocess.run(["cp", "--archive", "--link", link.resolve(), home / "images"], check=True)
        (home / "templates" / name).symlink_to(link.readlink())


def replace_with_copy(file):
    """Before a test damages a file that the other tests' state folders may have links to. Whoever
    has it open is left with a file that has no name, as when a snapshot is evicted."""
    copy = file.with_name("copy")
    subprocess.run(["cp", "--archive", "--sparse=always", file, copy], check=True)
    copy.rename(file)


@contextmanager
def own_home(source=HOME, names=("base",)):
    home = Path(tempfile.mkdtemp(prefix="service-", dir=HOME.parent))
    try:
        link_templates(source, home, names)
        yield home
    finally:
        shutil.rmtree(home)


class Service:
    def __init__(self, cloche, home, monkeypatch, flags, inside, unpooled="base"):
        self.unpooled = unpooled  # naming one template turns off the pools of all
        self.inside = inside  # calls a function in the server's network
        self.cloche = replace(cloche, env={**cloche.env, "CLOCHE_HOME": str(home)})
        self.home, self.monkeypatch, self.flags = home, monkeypatch, flags
        self.isolation, self.port, self.log = cloche.isolation, 0, Path("server.log").resolve()
        # For what may have to make a template's snapshot first.
        self.patient = {"request_timeout": PATIENCE * cloche.slowdown}

    def start(self):
        words = [
            "serve",
            f"--isolation={self.isolation}",
            *([f"--pool={self.unpooled}=0"] if self.unpooled else []),
            f"--listen=127.0.0.1:{self.port}",
        ]
        with self.log.open("ab") as log:
            options = self.cloche.popen_options({"stdout": None, "stderr": log})
            self.process = subprocess.Popen(
                [*self.cloche.prefix, self.cloche.program, *words, *self.flags], **options
            )
        wait_until(lambda: self.process.poll() is not None or self.cloche.status(), "the server")
        assert self.process.poll() is None, self.log.read_text()

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0

    def __enter__(self):
        self.start()
        self.env = dict(line.split()[1].split("=") for line in self.output("env").splitlines())
        self.url = self.env["E2B_API_URL"]
        self.port = int(self.url.rsplit(":")[-1])
        for name, value in (self.env | {"NO_PROXY": "*", "no_proxy": "*"}).items():
            self.monkeypatch.setenv(name, value)
        return self

    def __exit__(self, *_):
        if self.process.poll() is not None:
            self.start()
        try:
            for flags, key in ([], "sandboxID"), (["--snapshots"], "snapshotID"):
                for item in json.loads(self.output("ls", "--json", *flags)):
                    self.cloche.command("rm", *flags, item[key])
        finally:
            self.stop()
        assert [*self.home.glob("images/*/saved/*"), *self.home.glob("live/*")] == []

    def output(self, *words, **options):
        done = self.cloche.command(*words, **options)
        assert (done.returncode, done.stderr) == (0, b""), done.stderr
        return done.stdout.decode().strip()

    def request(self, method, path, body=None, **headers):
        """The status, and the body as JSON if it is. A header that is None is left out."""
        usual = {"X_API_Key": self.env["E2B_API_KEY"], "Content_Type": "application/json"}
        named = {
            name.replace("_", "-"): value for name, value in (usual | headers).items() if value
        }
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            self.inside(connection.connect)
            connection.request(
                method, path, json.dumps(body) if isinstance(body, dict) else body, named
            )
            response = connection.getresponse()
            data = response.read()
        finally:
            connection.close()
        is_json = data and response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(data) if is_json else data

    def image_of(self, template):
        """The folder of the image that NAME or NAME:TAG means."""
        entries = json.loads(self.output("template", "ls", "--json"))["templates"]
        (image,) = (entry["image"] for entry in entries if entry["name"] == template)
        return self.home / "images" / image

    def events(self):
        return [
            json.loads(line) for line in self.log.read_text().splitlines() if line.startswith("{")
        ]


def as_operator(home, method, path, body=None):
    """The status and the JSON of a request over the Unix socket."""
    connection = http.client.HTTPConnection("localhost")
    folder = os.open(home, os.O_PATH)  # the whole path may be too long for an address
    try:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE)
        connection.sock.connect(f"/proc/self/fd/{folder}/api.sock")
        connection.request(
            method, path, body and json.dumps(body), {"Content-Type": "application/json"}
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")
    finally:
        connection.close()
        os.close(folder)


def with_note(service, *flags):
    sandbox = service.output("create", *flags, "base")
    service.output("exec", sandbox, "sh", "-c", "echo kept > note")
    return sandbox


def note_of(service, sandbox):
    service.output("resume", sandbox)
    return service.output("exec", sandbox, "cat", "note")
