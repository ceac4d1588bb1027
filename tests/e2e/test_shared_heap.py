"""On gVisor, all sandboxes of a snapshot map one file as their warm interpreter's heap."""

import hashlib

import pytest
from e2b import SandboxException
from e2b_code_interpreter import Sandbox
from harness import output_of
from service import replace_with_copy

HEAP = "heap-v1.img"
MOST_SAVED_BYTES = 110 << 20
IS_EXECUTABLE = "any('rwx' in line and 'heap' in line for line in open('/proc/self/maps'))"


def digest_of(file):
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "md5").digest()


def test_saved_sandbox_shares_the_heap_and_outlasts_its_snapshot(serve, gvisor):
    service = serve(gvisor, "--pool=python=1")
    service.cloche.wait_for_full_pools()
    sandbox = Sandbox.create()  # it has rehearsed, which must leave no trace
    image = service.home / "templates/python"
    file = max(image.glob(f"snapshots/*/state/{HEAP}"), key=lambda f: f.parents[1].stat().st_mtime)
    digest = digest_of(file)

    assert sandbox.run_code(f"import pandas; kept = 'secret'; {IS_EXECUTABLE}").text == "False"
    sandbox.commands.run("echo > /.cloche/heap", user="root")  # only its own copy changes
    sandbox.pause()
    (saved,) = image.glob("saved/*")
    assert (saved / HEAP).samefile(file)
    assert (saved / "pages.img").stat().st_size < MOST_SAVED_BYTES
    assert sandbox.connect().run_code("pandas.Series([kept])[0]").text == "secret"
    assert digest_of(file) == digest

    sandbox.pause()
    (saved,) = image.glob("saved/*")
    replace_with_copy(saved / HEAP)
    sandbox.connect().pause()
    (saved,) = image.glob("saved/*")
    assert (saved / HEAP).stat().st_nlink == 1

    def flip_a_byte():
        with (saved / HEAP).open("r+b") as heap:
            byte = heap.read(1)[0]
            heap.seek(0)
            heap.write(bytes([byte ^ 1]))

    flip_a_byte()
    with pytest.raises(SandboxException, match="damaged"):
        sandbox.connect()
    flip_a_byte()
    assert sandbox.connect().run_code("pandas.Series([kept]).describe()['top']").text == "secret"


def test_cells_in_two_sandboxes_have_their_own_randomness(serve, gvisor):
    service = serve(gvisor)
    draws = "import multiprocessing as m, ssl, tempfile; "
    draws += "[m.current_process().authkey.hex(), ssl.RAND_bytes(8).hex(), tempfile.mktemp()]"
    sandboxes = [Sandbox.create(**service.patient) for _ in range(2)]
    seen = [value for each in sandboxes for value in each.run_code(draws).results[0].json]
    assert len(set(seen)) == 6


def test_fork_that_has_rehearsed_runs_a_script_as_any_interpreter_would(serve, gvisor):
    service = serve(gvisor, "--pool=python=1")
    service.cloche.wait_for_full_pools()
    source = f"""
import os, time
while os.getppid() != 1:
    time.sleep(0.01)
print(os.getsid(0) == os.getpid(), sorted(os.listdir("/proc/self/fd")), {IS_EXECUTABLE})
"""
    assert output_of(service.cloche.code(source)) == "True ['0', '1', '2', '3'] False\n"
