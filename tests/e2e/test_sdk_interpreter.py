"""The code interpreter, through its Python SDK."""

import base64
from pathlib import Path

import pytest
from conftest import engine
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox
from harness import PNG_MAGIC, children_of, wait_until
from sdks import IS_OLDER

pytestmark = pytest.mark.both_sdks


@pytest.fixture
def sandbox(serve, container):
    """For what has nothing to do with tiers."""
    serve(container)
    return Sandbox.create(envs={"A": "sandbox"})


def test_each_language_keeps_its_state(service):
    run = Sandbox.create(**service.patient).run_code
    assert (run("x = 20", timeout=0).results, run("x + 1").text, run("x").execution_count) == (
        [],
        "21",
        3,
    )
    plot = run("import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()").results[0]
    assert (base64.b64decode(plot.png)[:8], plot.chart.type) == (PNG_MAGIC, "line")
    assert run("!echo $((6 * 7))").logs.stdout[0].strip() == "42"
    run("declare x=20; cd /etc", language="bash")
    assert run("echo $((x + 2)) $PWD", language="bash").logs.stdout == ["22 /etc\n"]
    run("const x = await Promise.resolve(20)", language="js")
    assert run("x + 3", language="javascript").text == "23"


def test_output_results_and_errors(sandbox):
    run, order = sandbox.run_code, []
    code = "import os, sys; print('ü'); display(1); print('e', file=sys.stderr)\n"
    code += "os.system('echo child'); 'last'"
    execution = run(
        code, on_stdout=lambda m: order.append(m.line), on_result=lambda r: order.append(r.text)
    )
    assert [item for item in order if item != "child\n"] == ["ü\n", "1", "last"]
    assert ("child\n" in order, execution.logs.stderr, execution.text) == (True, ["e\n"], "last")

    table = run(
        "import pandas as pd; pd.DataFrame({'a': [1, None], 't': pd.Timestamp('2024-01-02')})"
    ).results[0]
    assert (table.data, "<table" in table.html) == (
        {"a": [1, None], "t": ["2024-01-02T00:00:00"] * 2},
        True,
    )
    assert run("{'a': [1, 2]}").results[0].json == {"a": [1, 2]}
    assert run("from IPython.display import Markdown; Markdown('# a')").results[0].markdown == "# a"
    assert run("from PIL import Image; Image.new('RGB', (2, 2)).show()").results[0].png
    assert run("import asyncio; await asyncio.sleep(0, 5)").text == "5"

    error = run("def f():\n    return 1 / 0\nf()").error
    assert (error.name, error.value, "return 1 / 0" in error.traceback) == (
        "ZeroDivisionError",
        "division by zero",
        True,
    )
    assert [run(code).error.name for code in ("1 +", "%nonsense", "input()")] == [
        "SyntaxError",
        "UsageError",
        "StdinNotImplementedError",
    ]
    assert run("false", language="bash").error.value == "1"
    assert run("null.a", language="js").error.name == "TypeError"
    assert run("console.log('é'); ({a: [1]})", language="js").results[0].json == {"a": [1]}
    imports = "import path, { sep as s } from 'path'\nimport * as os from 'node:os';\n"
    assert run(imports + "path.join(s, os.platform())", language="js").text == "/linux"
    with pytest.raises(SandboxException, match="language 'r'; it has bash"):
        run("1", language="r")


CHARTS = """
import datetime, matplotlib.pyplot as plt
figure, axes = plt.subplots(1, 5)
figure.suptitle("All")
axes[0].plot([datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)], [1, 2], label="a")
axes[0].set(title="Line", ylabel="Speed (m/s)")
axes[1].scatter([1], [2])
axes[2].bar(["x", "y"], [3, 4], label="g")
axes[3].pie([10, 90], labels=["p", "q"], startangle=90, shadow=True)
for is_filled in False, True:
    axes[4].boxplot([[1, 2, 3, 4, 100]], tick_labels=["b"], patch_artist=is_filled)
plt.show()
"""


def test_pooled_sandbox_has_a_warm_interpreter(serve):
    service = serve(engine("gvisor"), "--pool=python=1")
    service.cloche.wait_for_full_pools()
    (keeper,) = children_of(service.process.pid, "cloche-keeper")
    sandbox = Sandbox.create()
    assert sandbox.run_code("import sys; 'pandas' in sys.modules").text == "True"
    sandbox.kill()
    wait_until(lambda: not Path(f"/proc/{keeper}").exists(), "the pool's keeper to end with it")


def test_charts(sandbox):
    chart = sandbox.run_code(CHARTS).results[0].chart
    line, scatter, bar, pie, box = chart.elements
    assert (chart.title, line.title, line.x_scale, line.y_unit) == (
        "All",
        "Line",
        "datetime",
        "m/s",
    )
    assert line.elements[0].points == [("2024-01-01T00:00:00", 1), ("2024-01-02T00:00:00", 2)]
    assert (scatter.type, scatter.elements[0].points) == ("scatter", [(1, 2)])
    assert [(e.group, e.label, e.value) for e in bar.elements] == [("g", "x", 3), ("g", "y", 4)]
    assert [(e.label, e.angle) for e in pie.elements] == [("p", 36), ("q", 324)]
    assert [list(vars(e).values()) for e in box.elements] == [["b", 1, 2, 3, 4, 4, [100]]]


def test_contexts_and_variables(sandbox):
    run, context = sandbox.run_code, sandbox.create_code_context(cwd="/etc")
    assert run("import os; x = 1; os.getcwd()", context=context).text == "/etc"
    assert run("x").error.name == "NameError"
    assert context.id in [each.id for each in sandbox.list_code_contexts()]
    sandbox.restart_code_context(context)
    assert run("x", context=context).error.name == "NameError"
    sandbox.remove_code_context(context)
    with pytest.raises(NotFoundException):
        run("1", context=context)

    cells = {
        "python": "import os; print(os.environ['A'])",
        "bash": "echo $A",
        "js": "console.log(process.env.A)",
    }
    for language, code in cells.items():
        printed = [run(code, language, envs=envs).logs.stdout for envs in ({"A": "it's own"}, None)]
        assert printed == [["it's own\n"], ["sandbox\n"]]
    assert (run("os._exit(1)").error.name, run("2").text) == ("ContextRestarting", "2")


@pytest.mark.parametrize(
    ("language", "endless", "show"),
    [
        ("python", "x = 7\nwhile True: pass", "print(x)"),
        ("bash", "x=7; while :; do sleep 600; done", "echo $x"),
        ("js", "var x = 7; while (true);", "console.log(x)"),
        ("js", "var x = 7; await new Promise(() => {})", "console.log(x)"),
    ],
)
def test_client_that_gives_up_interrupts_the_cell(sandbox, language, endless, show):
    sandbox.run_code("", language)
    with pytest.raises(TimeoutException):
        sandbox.run_code(endless, language, timeout=0.5)
    assert sandbox.run_code(show, language, timeout=20).logs.stdout == ["7\n"]


@pytest.mark.skipif(IS_OLDER, reason="e2b 2.21 has no fork")
def test_loaded_interpreter_forks(saving_service):
    parent = Sandbox.create(**saving_service.patient)
    parent.run_code(
        "import os, random, numpy as np; data = np.arange(1000); open('note', 'w').write('parent')",
        timeout=0,
    )
    count = 2 if saving_service.cloche.engine == "emulated" else 10
    forks = parent.fork(count=count, **saving_service.patient)
    for number, fork in enumerate(forks):
        assert (
            fork.run_code(f"data += {number}; open('note', 'a').write(' {number}')").error is None
        )

    draws = "random.random(), np.random.rand(), os.urandom(8).hex(), os.uname()[1], "
    draws += "open('/etc/machine-id').read(), os.environ['E2B_SANDBOX_ID']"
    seen = [
        each.run_code(f"[int(data[5]), open('note').read(), {draws}]").results[0].json
        for each in (*forks, parent)
    ]
    assert [row[:2] for row in seen] == [[5 + n, f"parent {n}"] for n in range(count)] + [
        [5, "parent"]
    ]
    assert len({value for row in seen for value in row[2:]}) == 6 * (count + 1)
