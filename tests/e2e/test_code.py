"""--code, compared with a real `python3 script.py` in the same template."""

import os
import textwrap
from pathlib import Path

import pytest
from conftest import FAST_TIERS
from harness import PNG_MAGIC, output_of

SCRIPTS = {
    "main": """
        import sys
        print(__name__, __file__, __doc__, __spec__, sys.argv, sys.path, sorted(globals()))
        print(sys.modules["__main__"].__dict__ is globals(), input(), sys.stdin.isatty())""",
    "traceback": """
        def inner():
            return {}["key"]
        try:
            inner()
        except KeyError as error:
            raise ValueError("é") from error""",
    "syntax error": "print('unclosed'\nx = = 1",
    "exit with a number": "import sys; sys.exit(259)",
    "exit with a message": "raise SystemExit('no good')",
    "keyboard interrupt": "raise KeyboardInterrupt",
    "excepthook": "import sys; sys.excepthook = lambda *info: print(info[0]); 1 / 0",
    "shutdown": """
        import atexit, ctypes, gzip, threading, time
        class Noisy:
            def __del__(self):
                print("finalised")
        noisy = Noisy()
        atexit.register(print, "atexit")
        threading.Thread(target=lambda: (time.sleep(0.1), print("thread"))).start()
        unclosed = open("unclosed.txt", "w")
        unclosed.write("flushed")
        ctypes.CDLL(None).printf(b"")""",
    "children": """
        import multiprocessing, os, subprocess
        def square(n):
            return n * n
        if __name__ == "__main__":
            print(subprocess.check_output("id -un; pwd; umask; echo $HOME", shell=True))
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    print(pool.map(square, range(4)))
            print(sorted(os.environ.items()))""",
}


def observe(cloche, out, *how):
    result = cloche.json("--template", "python", "--out", out, *how, "a b", input=b"typed\n")
    return {key: result[key] for key in ("exit_code", "ended_by", "stdout", "stderr", "artifacts")}


def assert_same_as_python(cloche, source):
    Path("script.py").write_text(textwrap.dedent(source).lstrip())
    expected = observe(cloche, "cold", "--in", "script.py", "--", "python3", "script.py")
    assert observe(cloche, "warm", "--code", "script.py", "--") == expected


@pytest.mark.parametrize("name", SCRIPTS)
def test_same_as_python(cloche, name):
    assert_same_as_python(cloche, SCRIPTS[name])


IS_WARM = "import sys; print('pandas' in sys.modules)"


def test_interpreter_is_warm_only_where_there_is_a_warm_up(cloche):
    assert output_of(cloche.code(IS_WARM)) == "True\n"
    assert output_of(cloche.code(IS_WARM, "--template", "base")) == "False\n"


def test_settings_that_python_reads_at_start_are_honoured(cloche):
    source = "import os, time; print(__debug__, os.environ['A'], time.tzname[0]); " + IS_WARM
    flags = ["--env", "A=1", "--env", "TZ=Asia/Tokyo"]
    assert output_of(cloche.code(source, *flags)) == "True 1 JST\nTrue\n"
    optimised = cloche.code(source, *flags, "--env", "PYTHONOPTIMIZE=1")
    assert output_of(optimised) == "False 1 JST\nFalse\n"


def test_matplotlibrc_among_the_inputs_is_honoured(container):
    Path("matplotlibrc").write_text("lines.linewidth: 7\n")
    source = "import matplotlib; print(matplotlib.rcParams['lines.linewidth'])"
    assert output_of(container.code(source, "--in", "matplotlibrc")) == "7.0\n"


def test_script_runs_beside_its_own_modules(cloche):
    Path("project").mkdir()
    Path("project/main.py").write_text("import calendar, helper; print(calendar.X, helper.X)")
    Path("project/helper.py").write_text("X = 'helper'")
    Path("project/calendar.py").write_text("X = 'shadows a preloaded module'")
    result = cloche.json("--in", "project", "--code", "project/main.py", "--out", "out")
    assert output_of(result) == "shadows a preloaded module helper\n"
    assert (result["artifacts"], result["withheld"]) == ([], [])


def test_script_with_an_awkward_name(container):
    Path("-c é.py").write_text("print('ran')")
    for template in ("base", "python"):
        assert output_of(container.json("--template", template, "--code", "-c é.py")) == "ran\n"


@pytest.mark.tiers(*FAST_TIERS)
def test_limits_and_user_apply_to_the_warm_interpreter(cloche):
    source = """
import os, threadpoolctl
print(os.getresuid(), os.getgroups(), os.access("/etc", os.W_OK))
print(len(os.sched_getaffinity(0)), threadpoolctl.threadpool_info()[0]["num_threads"])
"""
    assert output_of(cloche.code(source)) == "(1000, 1000, 1000) [] False\n1 1\n"
    cpus = min(2, len(os.sched_getaffinity(0)))
    as_root = cloche.code(source, "--writable", "--cpus", str(cpus))
    assert output_of(as_root) == f"(0, 0, 0) [] True\n{cpus} {cpus}\n"

    hog = cloche.code("import numpy; numpy.ones(1 << 27)", "--memory", "256M", "--out", "out")
    assert (hog["exit_code"], hog["ended_by"]) == (137, "memory")
    forks = "import os, time\nfor _ in range(50):\n  os.fork() or time.sleep(600)"
    assert "BlockingIOError" in cloche.code(forks, "--pids", "8")["stderr"]


def test_figures_are_drawn_as_a_fresh_interpreter_draws_them(container):
    source = """
        import matplotlib.pyplot as plt
        plt.rcParams["svg.hashsalt"] = "fixed"
        plt.plot([1, 3, 2])
        plt.title("Bold", fontweight="bold")
        plt.xlabel(r"$\\alpha^2$")
        plt.savefig("plot.png")
        plt.savefig("plot.svg", metadata={"Date": None})
        plt.savefig("plot.pdf", metadata={"CreationDate": None})"""
    assert_same_as_python(container, source)
    assert len(os.listdir("warm")) == 3


def test_output_survives_a_timeout(cloche):
    result = cloche.code(
        "print('so far', end='')\nwhile True: pass", "--timeout", str(cloche.slowdown)
    )
    assert (result["ended_by"], result["stdout"]) == ("timeout", "so far")


@pytest.mark.parametrize("flags", [[], ["--env", "PYTHONHASHSEED=1"]], ids=["warm", "fresh"])
def test_shown_figures_come_back(cloche, flags):
    source = """
import os
import matplotlib.pyplot as plt
open("figure-2.png", "w").write("mine")
os.chdir("/tmp")
plt.figure(); plt.plot([1, 2])
plt.figure(); plt.plot([2, 1])
plt.show()
plt.bar([1], [1])
plt.show()
plt.plot([3])  # never shown
"""
    assert output_of(cloche.code(source, "--out", "out", *flags)) == ""
    files = {path.name: path.read_bytes() for path in Path("out").iterdir()}
    assert files.pop("figure-2.png") == b"mine"
    assert sorted(files) == ["figure-1.png", "figure-3.png", "figure-4.png"]
    assert len({data for data in files.values() if data.startswith(PNG_MAGIC)}) == 3
