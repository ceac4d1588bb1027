"""Files in, copied, and out: through `cloche run` and `cloche cp`, and on the host alone."""

import filecmp
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

from product import Cloche
from setting import Bench
from timing import Case, Summary, interleave

LARGE_BYTES = 200_000_000
FOLDERS, FILES_IN_EACH, SMALL_BYTES = 40, 50, 1024
COPY = ["cp", "-r", "--reflink=never"]


def make_large(folder: Path) -> None:
    (folder / "large").write_bytes(os.urandom(LARGE_BYTES))


def make_small(folder: Path) -> None:
    for number in range(FOLDERS * FILES_IN_EACH):
        path = folder / str(number // FILES_IN_EACH) / f"{number}.txt"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(os.urandom(SMALL_BYTES))


class Place:
    """A folder to copy, and one for each case's results, on the state folder's file system."""

    def __init__(self, scratch: Path, fill: Callable[[Path], None]) -> None:
        self.top = scratch / fill.__name__
        self.given, self.out = self.top / "given", self.top / "out"
        self.made = self.out / "made"
        self.given.mkdir(parents=True)
        self.out.mkdir()
        fill(self.given)
        self.names = [str(p.relative_to(self.given)) for p in self.given.rglob("*") if p.is_file()]
        os.sync()

    def check(self) -> None:
        if filecmp.cmpfiles(self.given, self.made, self.names, shallow=False)[0] != self.names:
            raise RuntimeError("the copy differs")
        filecmp.clear_cache()
        if len(self.names) == 1:
            shutil.rmtree(self.out)
        else:  # ext4 is slow to make files where many have just been removed
            self.out.rename(tempfile.mkdtemp(dir=self.top))
        self.out.mkdir()

    def case(self, name: str, env: dict[str, str], *commands: list[str | Path]) -> Case:
        def act() -> None:
            quiet = subprocess.DEVNULL
            for command in commands:
                subprocess.run(command, env=env, stdin=quiet, stdout=quiet, check=True)

        return Case(name, list, check=self.check, action=act)

    def by_run(self, name: str, cloche: Cloche, tier: str, *flags: str) -> Case:
        words = [f"--isolation={tier}", *flags, f"--in={self.given}", f"--out={self.out}"]
        command = ["cp", "-r", "given", "made"]
        return self.case(name, cloche.env, [cloche.program, "run", *words, "--", *command])


def compare(bench: Bench, place: Place, what: str, host: Case, targets: dict[str, float]) -> None:
    container, gvisor = bench.alone.twin(bench.scratch), bench.pooled
    rounds = max(bench.rounds // 8, 1)
    cases = [
        host,
        place.by_run("container", container, "container"),
        place.by_run("digests", container, "container", "--json"),
        place.by_run("gvisor", gvisor, "gvisor"),
    ]

    def settle() -> None:
        container.settle()
        gvisor.settle()

    with container.serve("container", "base", 1), gvisor.serve("gvisor", "base", 1):
        times = interleave(cases, rounds, settle)
        times |= there_and_back(place, gvisor, rounds)
    title = f"{what} in, copied, and out"
    for name, case, baseline in [
        ("container", f"container, {title}", host.name),
        ("digests", "the same, with --json and its digests", host.name),
        ("gvisor", f"gvisor, {title}", "container" if "container" in targets else host.name),
        ("cp", f"gvisor, {what} in and out by cloche cp", host.name),
    ]:
        bench.results.add_latency(case, times[name], baseline, times[baseline], targets.get(name))
    shutil.rmtree(place.top)


def there_and_back(place: Place, cloche: Cloche, rounds: int) -> dict[str, Summary]:
    def command(*words: str) -> str:
        return subprocess.check_output([cloche.program, *words], env=cloche.env, text=True).strip()

    def clear() -> None:
        command("exec", sandbox, "rm", "-rf", "given")

    sandbox = command("create", "--isolation=gvisor", "base")
    there: list[str | Path] = [cloche.program, "cp", place.given, f"{sandbox}:"]
    back: list[str | Path] = [cloche.program, "cp", f"{sandbox}:given", place.made]
    try:
        return interleave([place.case("cp", cloche.env, there, back)], rounds, clear)
    finally:
        command("rm", sandbox)


def large(bench: Bench) -> None:
    place = Place(bench.scratch, make_large)
    stops = [place.given, place.out / "first", place.out / "second", place.made]
    copies: list[list[str | Path]] = [[*COPY, *ends] for ends in pairwise(stops)]
    digest: list[str | Path] = ["openssl", "dgst", "-sha256", place.made / "large"]
    host = place.case("three host copies and a digest", dict(os.environ), *copies, digest)
    compare(bench, place, "200 MB", host, {"container": 1.5, "gvisor": 2})


def small(bench: Bench) -> None:
    place = Place(bench.scratch, make_small)
    host = place.case("one host copy", dict(os.environ), [*COPY, place.given, place.made])
    compare(bench, place, "2,000 small files", host, {"gvisor": 6})
