"""Debian's docker-registry in the tests' world, at api.test:5000, with TLS and a password."""

import base64
import ctypes
import json
import subprocess
from contextlib import contextmanager

from harness import third_party, wait_until


class Registry:
    user, password = "builder", "only-for-this-test"

    def __init__(self, world, folder):
        self.world, self.folder = world, folder
        pair = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        (folder / "auth.json").write_text(json.dumps({"auths": {"api.test:5000": {"auth": pair}}}))
        self.logins = {"REGISTRY_AUTH_FILE": str(folder / "auth.json")}

    @contextmanager
    def running(self):
        crypt = ctypes.CDLL("libcrypt.so.1").crypt
        crypt.restype = ctypes.c_char_p
        hashed = crypt(self.password.encode(), b"$2b$04$" + b"." * 22).decode()
        (self.folder / "htpasswd").write_text(f"{self.user}:{hashed}\n")
        tls = {
            "certificate": f"{self.world.folder}/server.pem",
            "key": f"{self.world.folder}/server.key",
        }
        settings = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": f"{self.folder}/blobs"}},
            "http": {"addr": ":5000", "tls": tls},
            "auth": {"htpasswd": {"realm": "test", "path": f"{self.folder}/htpasswd"}},
        }
        (self.folder / "config.yml").write_text(json.dumps(settings))
        with self.world.running(
            third_party("docker-registry"), "serve", self.folder / "config.yml"
        ):
            wait_until(lambda: self.world.listens(5000), "the registry")
            yield self

    def push(self, layout, name, *more):
        flags = ["--quiet", "--dest-tls-verify=false", f"--dest-creds={self.user}:{self.password}"]
        subprocess.run(
            [
                *self.world.prefix(),
                "skopeo",
                "copy",
                *flags,
                *more,
                f"oci:{layout}",
                f"docker://127.0.0.1:5000/{name}",
            ],
            check=True,
        )
