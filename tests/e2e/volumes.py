"""State folders on small file systems of their own, which a test can measure and fill."""

import operator
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import HOME, OWN_MOUNT
from service import Service


@dataclass
class Volume:
    folder: Path

    def free_bytes(self):
        subprocess.run(["sync", "--file-system", self.folder], check=True)
        disk = os.statvfs(self.folder)
        return disk.f_bavail * disk.f_frsize

    def fill(self, leaving=0):
        """As another program on the host might."""
        with (self.folder / "filler").open("ab", buffering=0) as filler:
            most = self.free_bytes() - (leaving or 1 << 20)
            if most > 0:
                os.posix_fallocate(filler.fileno(), filler.tell(), most)
            with suppress(OSError):
                while not leaving:
                    filler.write(bytes(4096))

    def empty(self):
        (self.folder / "filler").unlink()


@contextmanager
def mounted(source, folder, *options):
    folder.mkdir(parents=True)
    subprocess.run(["mount", *options, source, folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def home_on(kind, size, cloche, monkeypatch):
    """Yields a server and its Volume. The template `base` is there, and takes no room."""
    image = (HOME / "templates/base").resolve()
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(OWN_MOUNT, dir=HOME.parent)))
        subprocess.run(["truncate", f"--size={size}", work / "file"], check=True)
        options = ["-m0"] if kind == "ext4" else []
        subprocess.run([f"mkfs.{kind}", "-q", *options, work / "file"], check=True)
        disk = stack.enter_context(mounted(work / "file", work / "disk", "-o", "loop"))
        own = disk / "home/images" / image.name
        stack.enter_context(mounted(image / "rootfs", own / "rootfs", "--bind"))
        subprocess.run(["cp", "--archive", image / "manifest.json", own], check=True)
        (disk / "home").chmod(0o700)
        (disk / "home/templates").mkdir()
        (disk / "home/templates/base").symlink_to(f"../images/{image.name}")
        service = Service(cloche, disk / "home", monkeypatch, (), operator.call)
        yield stack.enter_context(service), Volume(disk)
