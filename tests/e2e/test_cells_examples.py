"""The R and Java templates of examples/, built from their Dockerfiles and used through the SDK."""

import base64
import operator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox
from harness import PNG_MAGIC, ROOT, third_party
from images import succeed
from service import Service, own_home

# The python template as a site with its own mirror would have it.
MIRRORED = """FROM python
ENV PIP_NO_INDEX=1 PIP_TRUSTED_HOST=files.test PIP_FIND_LINKS=http://files.test/www/kernels/
RUN echo 'deb [trusted=yes] http://files.test/www/kernels ./' > /etc/apt/sources.list
"""
AWKWARD = 'it\'s "$A" \\ é\U0001f600'


@pytest.fixture
def home(container, world):
    """A state folder whose template "java" has both kernels. dpkg is fastest in a container."""
    mirror = world.www / "kernels"
    with own_home(names=("base", "python")) as home, ExitStack() as stack:
        mirror.symlink_to(third_party("node").parents[1] / "kernels")
        stack.callback(mirror.unlink)
        builder = world.host(replace(container, env={"CLOCHE_HOME": str(home)}))
        Path("Dockerfile").write_text(MIRRORED)
        build = "template", "build", "--isolation=container", "--allow=files.test"
        succeed(builder, *build, "--file=Dockerfile", "mirrored")
        for base, name in ("mirrored", "r"), ("r", "java"):
            file = ROOT / "examples" / name / "Dockerfile"
            succeed(builder, *build, f"--file={file}", f"--build-arg=BASE={base}", name)
        yield home


@pytest.mark.slow
def test_r_and_java(cloche, home, monkeypatch):
    with Service(cloche, home, monkeypatch, (), operator.call) as service:
        sandbox = Sandbox.create("java", envs={"A": "sandbox"}, timeout=3600, **service.patient)
        check_r(sandbox)
        check_java(sandbox)


def check_r(sandbox):
    def run(code, **options):
        return sandbox.run_code(code, "r", **options)

    assert run('x <- 20; print("Hello")').logs.stdout == ['[1] "Hello"\n']
    assert run("x + 1").results[0].text == "[1] 21"
    assert run("getwd()").results[0].text == '[1] "/home/user"'
    assert "<table" in run("data.frame(a = 1:2)").results[0].html
    assert base64.b64decode(run("plot(1:3, main = 'Title')").results[0].png)[:8] == PNG_MAGIC
    assert "on purpose" in run("stop('on purpose')").error.value
    printed = [run("cat(Sys.getenv('A'))", envs=e).logs.stdout for e in ({"A": AWKWARD}, None)]
    assert printed == [[AWKWARD], ["sandbox"]]

    for endless in "Sys.sleep(600)", "repeat {}":
        with pytest.raises(TimeoutException):
            run(endless, timeout=1)
        assert run("cat(x)").logs.stdout == ["20"]


def check_java(sandbox):
    def run(code, **options):
        return sandbox.run_code(code, "java", **options)

    assert run('int x = 20; System.out.println("Hello")').logs.stdout == ["Hello\n"]
    assert run("record Point(int x) {}\nnew Point(x + 1)").text == "Point[x=21]"
    assert run('System.getProperty("user.dir")').text == "/home/user"
    assert "/ by zero" in run("x / 0").error.traceback
    assert "cannot find symbol" in run("nothing()").error.traceback
    seen = [run('System.getProperty("A")', envs=envs).text for envs in ({"A": AWKWARD}, None)]
    assert (seen, run('System.getenv("A")').text) == ([AWKWARD, "sandbox"], "sandbox")

    for endless in "Thread.sleep(600_000)", "while (true) {}":
        with pytest.raises(TimeoutException):
            run(endless, timeout=2)
        assert run("x").text == "20"
