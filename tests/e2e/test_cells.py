"""Cells behave as in Jupyter: beside stock ipykernel, installed kernels, output and restarts."""

import http.client
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox
from harness import PATIENCE, ROOT, wait_until

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "image/svg+xml": "svg",
    "application/javascript": "javascript",
}
LOSS = "the context has been restarted, so its variables are lost"
KERNELS = "/usr/local/share/jupyter/kernels"


@pytest.fixture
def sandbox(service):
    return Sandbox.create(envs={"A": "sandbox"}, timeout=3600, **service.patient)


def printed(execution):
    return "".join(execution.logs.stdout)


def told(execution):
    return "".join(execution.logs.stderr)


def steady(answer):
    """Without colours, and what differs from one process to the next."""
    return json.loads(
        re.sub(r"0x[0-9a-f]{6,}|ipykernel_\d+|\\u001b\[[0-9;]*m", "", json.dumps(answer))
    )


def as_jupyter_gives(messages):
    answer = {"stdout": "", "stderr": "", "results": [], "error": None}

    def add(bundle, is_main):
        bundle = {FORMATS.get(mime, mime): value for mime, value in bundle.items()}
        bundle.pop("application/json", None)  # E2B has it for every list and dict
        if is_main and re.fullmatch("'[^']*'", bundle.get("text", "")):
            bundle["text"] = bundle["text"][1:-1]
        answer["results"].append([is_main, bundle])

    for kind, content in messages:
        if kind == "stream":
            answer[content["name"]] += content["text"]
        elif kind in ("execute_result", "display_data", "update_display_data"):
            add(content["data"], kind == "execute_result")
        elif kind == "error" or (content.get("status") == "error" and not answer["error"]):
            answer["error"] = [content["ename"], content["evalue"], "\n".join(content["traceback"])]
        for payload in content.get("payload", []):
            if payload["source"] == "page":
                add(payload["data"], False)
    return steady(answer)


def as_we_give(execution):
    results = []
    for result in execution.results:
        known = {name: getattr(result, name) for name in FORMATS.values()}
        bundle = {name: value for name, value in known.items() if value is not None}
        results.append([result.is_main_result, bundle | result.extra])
    error = execution.error and list(vars(execution.error).values())
    streams = {"stdout": printed(execution), "stderr": told(execution)}
    return steady({**streams, "results": results, "error": error})


def test_python_gives_what_stock_ipykernel_gives(sandbox):
    """Both our own kernel, and the stock one through our client."""
    text = (ROOT / "tests/cells/ordinary.txt").read_text()
    cells = [cell.strip("\n") for cell in re.split(r"(?m)^# %%.*$", text)[1:]]
    assert len(cells) >= 80
    sandbox.files.write("cells.json", json.dumps(cells))
    sandbox.files.write("reference.py", (ROOT / "tests/cells/reference.py").read_text())
    done = sandbox.commands.run("python3 reference.py", user="root", cwd="/home/user", timeout=0)
    expected = [as_jupyter_gives(messages) for messages in json.loads(done.stdout)]
    assert sum(bool(answer["error"]) for answer in expected) < len(cells) / 3

    for language in "python", "python3":
        sandbox.files.make_dir(language)
        context = sandbox.create_code_context(f"/home/user/{language}", language)
        answers = [as_we_give(sandbox.run_code(code, context=context, timeout=0)) for code in cells]
        rows = zip(cells, answers, expected, strict=True)
        assert [(code, ours, theirs) for code, ours, theirs in rows if ours != theirs] == []


def test_what_e2b_adds_to_results(sandbox):
    run = sandbox.run_code
    run("import datetime, numpy as np, pandas as pd, matplotlib.pyplot as plt, PIL.Image")
    mixed = run("{1: np.arange(2), 'n': float('nan'), 'd': datetime.date(2024, 1, 2)}").results[0]
    assert mixed.json == {"1": [0, 1], "n": None, "d": "2024-01-02"}
    assert run("list(range(1500))").text.endswith(" 1499]")
    assert told(run("pd.DataFrame([[1, 2]], columns=['a', 'a'])")) == ""
    table = run("pd.DataFrame({0: [pd.NaT], ('a', 'b'): [{1}]})").results[0]
    assert table.data == {"0": [None], "('a', 'b')": ["{1}"]}

    run("image = PIL.Image.new('RGB', (2, 2))")
    assert [bool(each.png) for each in run("image.save('a.png')").results] == [True]
    assert run("import io; image.save(io.BytesIO(), 'png')").results == []
    saved = run("plt.boxplot([[1, 2, 3]], labels=['a']); plt.savefig('b.png'); plt.show()")
    assert [each.chart.type for each in saved.results] == ["box_and_whisker"]
    shown = run("import plotly.graph_objects as go; go.Figure(go.Bar(y=[3])).show()", timeout=0)
    assert shown.results[-1].extra["application/vnd.plotly.v1+json"]["data"][0]["y"] == [3]


def test_asyncio_run_works_as_in_a_script(sandbox):
    sandbox.run_code("import asyncio; later = asyncio.create_task(asyncio.sleep(0.5, 'later'))")
    assert sandbox.run_code("asyncio.run(asyncio.sleep(0.01, 42))").text == "42"
    with pytest.raises(TimeoutException):
        sandbox.run_code("asyncio.run(asyncio.sleep(600))", timeout=1)
    assert sandbox.run_code("asyncio.run(asyncio.sleep(0)) or await later").text == "later"


def test_output_that_has_been_sent_takes_no_memory(sandbox):
    sandbox.run_code("import tracemalloc; from IPython.display import HTML; tracemalloc.start()")
    for _ in range(6):
        sent = sandbox.run_code("display(HTML('x' * 5_000_000)); 'y' * 5_000_000")
        assert (len(sent.results[0].html), len(sent.text)) == (5_000_000, 5_000_000)
    held = "tracemalloc.get_traced_memory()[0] // 5_000_000"
    assert sandbox.run_code(held).text == "6"  # in Out
    sandbox.run_code("%reset -f out")
    assert int(sandbox.run_code(held).text) <= 3  # for _, __ and ___


def test_output_is_batched_whole_and_in_order(sandbox):
    run, order = sandbox.run_code, []
    for language, code in [
        ("python", "for n in range(10_000): print(n, flush=True)"),
        ("bash", "for n in {0..9999}; do echo $n; done"),
    ]:
        burst = run(code, language, timeout=0)
        assert printed(burst) == "".join(f"{n}\n" for n in range(10_000))
        assert len(burst.logs.stdout) < 1000

    run(
        "import os, sys\nfor n in range(300): print(n); print(n, file=sys.stderr); display(n)",
        on_stdout=lambda message: order.append(f"out {message.line}"),
        on_stderr=lambda message: order.append(f"err {message.line}"),
        on_result=lambda result: order.append(f"shown {result.text}\n"),
    )
    assert "".join(order).replace("out \n", "\n").replace("err \n", "\n") == "".join(
        f"out {n}\nerr {n}\nshown {n}\n" for n in range(300)
    )
    raw = run(r"print('a'); sys.stdout.buffer.write(b'\xff\xc3'); print('b')")
    assert printed(raw) == "a\n\ufffd\ufffdb\n"

    # Each is many times the spool, and no piece may end up among another's.
    threads = """
from concurrent.futures import ThreadPoolExecutor
def work(mark):
    sys.stdout.write(mark * 3_000_000)
    display({'text/html': mark * 3_000_000}, raw=True)
with ThreadPoolExecutor(3) as pool: list(pool.map(work, 'abc'))
'é' * 4_000_000"""
    large = run(threads, timeout=0)
    assert [printed(large).count(mark) for mark in "abc"] == [3_000_000] * 3
    assert sorted(each.html for each in large.results[:3]) == [mark * 3_000_000 for mark in "abc"]
    assert large.text == "é" * 4_000_000

    # A process that a cell has left running is not held up by output that nobody reads.
    run("import subprocess; subprocess.Popen('sleep 0.2; seq 500000; touch ended', shell=True)")
    wait_until(lambda: sandbox.files.exists("ended"), "the process in the background")


@pytest.mark.parametrize("language", ["python", "python3"])
def test_exit_has_time_to_finish_its_work(sandbox, language):
    code = """
import atexit, subprocess, time
file = open('open', 'w'); file.write('kept')
@atexit.register
def save():
    time.sleep(3)
    subprocess.run(['seq', '400000'])  # more than a pipe holds
    file.write(', and more')
exit()"""
    left = sandbox.run_code(code, language, timeout=0)
    assert left.error is None
    assert f"exited with status 0; {LOSS}" in told(left)
    assert sandbox.files.read("open") == "kept, and more"
    assert sandbox.run_code("file", language, timeout=0).error.name == "NameError"


def test_exit_that_never_ends_is_cut_short(sandbox):
    sandbox.run_code("file = open('open', 'w'); file.write('kept')", timeout=0)
    code = "import atexit, time; atexit.register(time.sleep, 600); exit()"
    left = sandbox.run_code(code, timeout=0)
    assert f"had not exited 30 s after a cell asked it to, and was killed; {LOSS}" in told(left)
    assert sandbox.run_code("open('open').read()", timeout=0).text == "kept"


def test_restart_is_told_with_its_cause(sandbox):
    run = sandbox.run_code
    for code, cause in [
        ("os._exit(3)", "exited with status 3"),
        ("import ctypes; ctypes.string_at(0)", "killed by signal 11 (Segmentation fault)"),
    ]:
        crash = run(f"import os\nfor n in range(5000): print(n)\n{code}", timeout=0)
        assert (crash.error.name, printed(crash)[-5:]) == ("ContextRestarting", "4999\n")
        assert f"{cause}; {LOSS}" in crash.error.value
        after = run("n", timeout=0)
        assert (told(after), after.execution_count, after.error.name) == ("", 1, "NameError")
        assert cause in after.error.traceback

    pid = run("import os; os.getpid()").text
    sandbox.commands.run(f"kill {pid}; while [ -e /proc/{pid} ]; do sleep 0.01; done", user="root")
    after = run("1", timeout=0)
    assert (after.text, "signal 15" in told(after), told(run("1"))) == ("1", True, "")

    # What is printed before a long call into C arrives, though no thread of the kernel's can run.
    lines = []
    with pytest.raises(TimeoutException):
        run("print('a'); print('b', end=''); sum(range(10**12))", timeout=2, on_stdout=lines.append)
    assert "".join(each.line for each in lines) == "a\nb"
    heard = []
    began = time.monotonic()
    after = run("1", timeout=0, on_stderr=lambda _: heard.append(time.monotonic()))
    assert (after.text, heard[0] - began < 20) == ("1", True)  # with no cell waiting it has 30 s
    assert f"ignored the interrupt, and was killed; {LOSS}" in told(after)

    for waiting in "await asyncio.sleep(600)", "await asyncio.sleep(0); time.sleep(600)":
        with pytest.raises(TimeoutException):
            run(f"import asyncio, time; kept = 7; {waiting}", timeout=0.5)
        assert run("kept").text == "7"

    context = sandbox.create_code_context()
    with ThreadPoolExecutor(1) as pool:
        code = "open('began', 'w'); import time; time.sleep(600)"
        cell = pool.submit(run, code, context=context, timeout=0)
        wait_until(lambda: sandbox.files.exists("began"), "the cell")
        sandbox.restart_code_context(context)
        assert "a client asked for a restart" in cell.result(PATIENCE).error.value
    assert told(run("1", context=context, timeout=0)) == ""


def install(sandbox, name, **spec):
    argv = ["python3", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec = {"argv": argv, "display_name": name, "language": "python"} | spec
    sandbox.files.write(f"{KERNELS}/{name}/kernel.json", json.dumps(spec), user="root")


@pytest.mark.tiers("container", "gvisor")
def test_installed_kernel_is_a_language(sandbox, service):
    run = sandbox.run_code
    with pytest.raises(SandboxException, match=r"'snake'; it has bash, .*python, python3"):
        run("1", "Snake")
    install(sandbox, "Adder", language="Snake", interrupt_mode="message", env={"B": "${A}!"})
    assert run("import os; x = 7; os.environ['B']", "SNAKE", timeout=0).text == "sandbox!"
    with pytest.raises(SandboxException, match="cannot have variables of its own"):
        run("1", "snake", envs={"A": "own"})

    stock = sandbox.create_code_context("/etc", "Python3")
    show = "import os; x = 7; print(os.getcwd(), os.getenv('A'), os.getenv('B'))"
    own = {"A": 'it\'s "own" \\ 😀\n', "B": "b"}
    assert printed(run(show, context=stock, envs=own, timeout=0)) == f"/etc {own['A']} b\n"
    assert printed(run(show, context=stock)) == "/etc sandbox None\n"
    for where in {"language": "adder"}, {"context": stock}:
        with pytest.raises(TimeoutException):
            run("import time; time.sleep(600)", timeout=0.5, **where)
        assert run("x", timeout=0, **where).text == "7"

    sandbox.pause(**service.patient)
    sandbox.connect(**service.patient)
    assert printed(run("print(x)", context=stock, timeout=0)) == "7\n"

    install(sandbox, "absent", argv=["absent-program"])
    assert "absent-program: No such file" in run("1", "absent").error.traceback
    sandbox.files.write(f"{KERNELS}/broken/kernel.json", "{", user="root")
    with pytest.raises(SandboxException, match=r"broken/kernel\.json is not a valid kernelspec"):
        run("1", "broken")

    # Older JavaScript SDKs show only the status line, which a name must not break.
    headers = {"E2b-Sandbox-Id": sandbox.sandbox_id, "E2b-Sandbox-Port": 49999}
    headers["X-Access-Token"] = sandbox._envd_access_token
    with closing(http.client.HTTPConnection("127.0.0.1", service.port, PATIENCE)) as client:
        body = json.dumps({"code": "1", "language": "a\r\nb: é"})
        client.request("POST", "/execute", body, headers)
        assert "no kernel for the language 'a??b: ?'; it has" in client.getresponse().reason
