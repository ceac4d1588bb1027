"""Small OCI images of busybox, made here, with whatever entries a test wants in their layers."""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
import tempfile
from pathlib import Path

APPLETS = "sh cat echo id ls pwd sleep touch true wget httpd mkdir rm stat".split()  # noqa: SIM905
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
OCI = "application/vnd.oci.image"


def entry(name, data=b"", **attributes):
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(data), 0o755
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, data


def folder(name, **attributes):
    return entry(name, type=tarfile.DIRTYPE, **attributes)


def symlink(name, target):
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name, target):
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def busybox(*applets):
    """As Alpine has it: no bash, and links to one program."""
    program = entry("bin/busybox", Path("/bin/busybox").read_bytes())
    return [program, *(symlink(f"bin/{name}", "busybox") for name in applets or APPLETS)]


def layout(path, *layers, architecture=ARCHITECTURE, **config):
    """Writes an OCI layout, and returns its path."""
    blobs = Path(path, "blobs/sha256")
    blobs.mkdir(parents=True)

    def add(kind, data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        digest = hashlib.sha256(data).hexdigest()
        (blobs / digest).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    archives = []
    for entries in layers:
        if isinstance(entries, bytes):  # an archive already
            archives.append(entries)
            continue
        with io.BytesIO() as raw:
            with tarfile.open(fileobj=raw, mode="w") as archive:
                for info, data in entries:
                    archive.addfile(info, io.BytesIO(data))
            archives.append(raw.getvalue())
    ids = [f"sha256:{hashlib.sha256(archive).hexdigest()}" for archive in archives]
    image = {
        "os": "linux",
        "architecture": architecture,
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": ids},
    }
    manifest = {
        "schemaVersion": 2,
        "config": add("config.v1+json", image),
        "layers": [
            add("layer.v1.tar+gzip", gzip.compress(archive, 1, mtime=0)) for archive in archives
        ],
    }
    index = {"schemaVersion": 2, "manifests": [add("manifest.v1+json", manifest)]}
    Path(path, "index.json").write_text(json.dumps(index))
    Path(path, "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return str(path)


def layers_of(name):
    """The folders of a template's layers, the lowest first."""
    manifest = json.loads(Path("home/templates", name, "manifest.json").read_text())
    return [Path("home", layer) for layer in manifest["layers"]]


def root_of(name, part="."):
    """A copy of a template's files, or of a part of them, as an overlay of its layers has them."""
    work = Path(tempfile.mkdtemp(dir="."))
    (work / "empty").mkdir()
    (work / "all").mkdir()
    lower = ":".join(str(layer / "rootfs") for layer in reversed(layers_of(name)))
    script = 'mount -t overlay -o "lowerdir=$1:$0/empty" x "$0/all" && cp -a "$0/all/$2" "$0/copy"'
    subprocess.run(["unshare", "--mount", "sh", "-c", script, work, lower, part], check=True)
    return work / "copy"


def succeed(cloche, *words, **options):
    """Returns what a command has said."""
    done = cloche.command(*words, **options)
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def fail(cloche, *words, **options):
    """Returns its last line, which is the error."""
    done = cloche.command(*words, **options)
    assert done.returncode == 125, done.stderr.decode()
    return done.stderr.decode().splitlines()[-1]


def bring(cloche, source, *flags):
    return succeed(cloche, "template", "import", "--isolation=container", *flags, source)
