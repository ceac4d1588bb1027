"""What a new user does first: through the SDK, on the default tier, with no limit changed.

Keep it so. Tiny limits on the container tier hide the faults that these tests find.
"""

import re
import tarfile
from pathlib import Path
from subprocess import check_output

import pytest
from e2b_code_interpreter import Sandbox
from harness import PATIENCE, ROOT, third_party


@pytest.fixture
def sandbox(service):
    """With a file and a process from before the work, which must both be there afterwards."""
    sandbox = Sandbox.create(timeout=3600, **service.patient)
    assert (sandbox.get_info().memory_mb, sandbox.get_info().cpu_count) == (1024, 1)
    sandbox.files.write("earlier", "kept")
    pid = sandbox.commands.run("exec sleep 9999", background=True, timeout=0).pid
    yield sandbox
    assert sh(sandbox, f"cat earlier; grep -ac ^sleep /proc/{pid}/cmdline") == "kept1\n"


def sh(sandbox, script):
    return sandbox.commands.run(script, timeout=PATIENCE).stdout


def upload(sandbox, path):
    with path.open("rb") as file:
        sandbox.files.write(path.name, file, request_timeout=PATIENCE)
    path.unlink()


@pytest.mark.quick
def test_pandas_reads_an_uploaded_300_mb(sandbox):
    rows = "".join(
        f"{n},2026-01-{n % 28 + 1:02},region-{n % 9},product-{n % 500},{n % 97}.25,{n % 7}\n"
        for n in range(10_000)
    )
    copies = 300_000_000 // len(rows) + 1
    with open("sales.csv", "w") as file:
        file.write("id,date,region,product,amount,count\n")
        file.writelines([rows] * copies)
    upload(sandbox, Path("sales.csv"))

    code = "import pandas as pd; sales = pd.read_csv('sales.csv'); int(sales['count'].sum())"
    done = sandbox.run_code(code, timeout=PATIENCE)
    assert (done.error, done.text) == (None, str(copies * sum(n % 7 for n in range(10_000))))


@pytest.mark.quick
def test_vite_builds_an_app(sandbox):
    node = third_party("node")
    programs = node.parents[1]
    libraries = re.findall(rf"=> ({programs}\S+)", check_output(["ldd", node], text=True))
    with tarfile.open("app.tar", "w", dereference=True) as tar:
        tar.add(ROOT / "tests/app", "app")
        tar.add(programs / "app/node_modules", "app/node_modules")
        tar.add(node, "bin/node")
        for library in libraries:
            tar.add(library, f"lib/{Path(library).name}")
    upload(sandbox, Path("app.tar"))

    sh(sandbox, "tar -xf app.tar")
    sh(
        sandbox,
        "cd app && OPENSSL_CONF=/dev/null ../bin/node node_modules/vite/bin/vite.js build",
    )
    assert sh(sandbox, "grep -c 'Presses so far' app/dist/assets/*.js") == "1\n"


@pytest.mark.quick
@pytest.mark.parametrize("shape", ["(20000, 10000)", "10**11"])
def test_array_that_is_too_large_costs_only_its_process(sandbox, shape):
    error = sandbox.run_code(f"import numpy as np; np.ones({shape})", timeout=PATIENCE).error
    assert "MemoryError" in error.name
    assert "Unable to allocate" in error.value or re.search("out of memory.*1 GiB", error.value)
    assert (
        sandbox.run_code("import numpy as np; int(np.ones((5000, 10000)).sum())").text == "50000000"
    )


@pytest.mark.quick
def test_file_of_1100_mb(sandbox):
    script = "yes 0123456789 | head -c 1100000000 > big; wc -lc < big; tail -1 big"
    assert sh(sandbox, script).split() == ["100000000", "1100000000", "0123456789"]


@pytest.mark.slow
@pytest.mark.parametrize("count", [130_000, pytest.param(500_000, marks=pytest.mark.exhaustive)])
def test_pause_with_very_many_small_files(sandbox, count):
    code = f"""
import os
for n in range({count}):
    if n % 1000 == 0:
        os.makedirs(f"tree/{{n // 1000}}")
    file = os.open(f"tree/{{n // 1000}}/{{n}}", os.O_CREAT | os.O_WRONLY)
    os.write(file, b"%d\\n" % n)
    os.close(file)
"""
    # These system calls take minutes on a busy host that is slow to switch between threads.
    assert sandbox.run_code(code, timeout=2 * PATIENCE).error is None
    sandbox.pause(request_timeout=PATIENCE)
    sandbox.connect(timeout=3600, request_timeout=PATIENCE)
    found = sh(sandbox, "find tree -type f | wc -l; cat tree/*/*777")
    assert sorted(map(int, found.split())) == [*range(777, count, 1000), count]
    assert sandbox.run_code("n").text == str(count - 1)
