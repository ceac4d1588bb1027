"""cloche template build with a Dockerfile, on a small image of busybox."""

import os
import signal
from pathlib import Path

import pytest
from harness import PATIENCE, output_of, wait_until
from images import bring, busybox, fail, layout, root_of, succeed


@pytest.fixture
def tiny(own):
    bring(own, layout("tiny", busybox(), Env=["PATH=/bin", "FROM_IMAGE=yes"]))
    return own


def words(cloche, text, *flags):
    write({"Dockerfile": text})
    return [
        "template",
        "build",
        "--file=context/Dockerfile",
        f"--isolation={cloche.isolation}",
        *flags,
        "app",
    ]


def write(files):
    for name, text in files.items():
        Path("context", name).parent.mkdir(parents=True, exist_ok=True)
        Path("context", name).write_text(text)


def build(cloche, text, *flags):
    return succeed(cloche, *words(cloche, text, *flags))


def sh(cloche, script, *flags):
    return output_of(cloche.json("--template=app", *flags, "--", "sh", "-c", script))


@pytest.mark.contract
def test_steps_run_in_sandboxes_and_the_warm_up_lives_on(cloche, at_home):
    cloche = at_home(cloche)
    bring(cloche, layout("tiny", busybox(), Env=["PATH=/bin"]))
    write({"page": "served\n"})
    dockerfile = """FROM tiny
        COPY page /tmp/
        RUN mkdir /www && cat /tmp/page > /www/index.html && \\
            rm /bin/stat /tmp/page && echo "ran as $(id -u)"
        USER 4321
    """
    log = build(
        cloche,
        dockerfile,
        "--memory=512M",
        "--cpus=1",
        "--warm-up=busybox ln -s /www /tmp/site; httpd -p 8000 -h /tmp",
    )
    assert "ran as 0\n" in log
    script = """echo mine > /tmp/new; for p in site/ new; do wget -qO- 127.0.0.1:8000/$p; done
        ls /bin/stat /tmp/page 2>&-; id -u"""
    assert sh(cloche, script) == "served\nmine\n4321\n"
    assert root_of("tiny", "bin/stat").is_symlink()

    # A warm-up does not fix the size of the disk.
    result = cloche.json(
        "--template=app",
        "--disk=2M",
        "--",
        "busybox",
        "dd",
        "if=/dev/zero",
        "of=/tmp/f",
        "bs=1M",
        "count=4",
    )
    assert result["limits_reached"] == ["disk"]


def test_instructions_mean_what_they_do_to_docker(tiny):
    write(
        {
            "a.txt": "a",
            "b.txt": "b",
            "with space": "s",
            "src/m.py": "m",
            "src/x.log": "",
            "src/keep.log": "",
            ".dockerignore": "**/*.log\r\n!src/keep.log\n",
        }
    )
    Path("context/leak").symlink_to("/a.txt")
    dockerfile = """\ufeff# syntax=docker/dockerfile:1\r
        ARG BASE=tiny
        ARG OUTER=outer
        from ${BASE} AS only
        ARG OUTER GIVEN=default
        ENV ONE="1 $FROM_IMAGE" TWO='$literal' \\
            # a comment within
            THREE=${UNSET:-fall\\ back}${OUTER:+!}
        ENV OLD form with spaces
        WORKDIR /app
        WORKDIR sub
        COPY --chown=7:8 --chmod=640 *.txt ./
        COPY ["with space", "/app/renamed"]
        COPY src leak /app/src/
        RUN echo "$GIVEN $OUTER" > args
        RUN ["touch", "$ONE"]
    """
    log = build(tiny, dockerfile, "--build-arg=GIVEN=given", "--build-arg=TYPO=1")
    assert "TYPO was not used" in log
    script = """echo "$ONE|$TWO|$THREE|$OLD|$GIVEN"; pwd; ls . ../src; stat -c %u:%g:%a a.txt
        cat args ../renamed ../src/leak"""
    assert sh(tiny, script).split("\n") == [
        "1 yes|$literal|fall back!|form with spaces|",
        "/app/sub",
        *(".:", "$ONE", "a.txt", "args", "b.txt", "", "../src:", "keep.log", "leak", "m.py"),
        "7:8:640",
        "given outer",
        "sa",
    ]


def test_cache_holds_until_something_before_a_step_changes(tiny):
    write({"input": "1"})
    draw = "RUN cat /proc/sys/kernel/random/uuid >"
    dockerfile = f"FROM tiny\n{draw} /a\nCOPY input /\n{draw} /b"

    def marks(*flags):
        return build(tiny, dockerfile, *flags).count("from the cache"), *sh(
            tiny, "cat /a /b"
        ).split()

    _, a, b = marks()
    os.utime("context/input", (1, 1))
    assert marks() == (3, a, b)
    write({"input": "2"})
    hits, same, changed = marks()
    assert (hits, same, changed != b) == (1, a, True)
    hits, forced, _ = marks("--force")
    assert (hits, forced != a) == (0, True)
    succeed(tiny, "gc")
    assert marks()[0] == 0


def test_steps_reach_only_what_is_allowed(tiny, world):
    cloche = world.host(tiny)
    dockerfile = "FROM tiny\nRUN wget -qO /got http://api.test/"
    done = cloche.command(*words(cloche, dockerfile))
    assert (done.returncode, world.requests) == (125, [])
    assert b"to allow it: --allow api.test" in done.stderr
    build(cloche, dockerfile, "--allow=api.test")
    assert sh(tiny, "cat /got") == "hello\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_log_is_live_and_an_interruption_leaves_the_old_template(tiny, number):
    build(tiny, "FROM tiny\nRUN echo old > /mark")
    before = sorted(os.listdir("home/images"))
    with tiny.background(
        *words(tiny, "FROM tiny\nRUN echo new > /mark; echo -e 'half\\033way'; sleep 600")
    ) as process:
        assert b"half\\x1bway\n" in process.stderr
        process.send_signal(number)
        assert process.wait(PATIENCE) in (125, -signal.SIGKILL)
    if number == signal.SIGKILL:
        wait_until(lambda: "images removed: 1" in succeed(tiny, "gc"), "gc to take what was left")
    assert (sorted(os.listdir("home/images")), sh(tiny, "cat /mark")) == (before, "old\n")


def test_each_failure_names_its_cause(tiny):
    for text, flags, expected in [
        ("FROM base", [], "there is no template 'base'"),
        ("RUN x", [], "begins with FROM"),
        ("", [], "begins with FROM"),
        ("FROM tiny\nCOPY ../tiny /", [], "is not in the build's context"),
        ("FROM tiny\nENV A=${B:?set it}", [], "line 2: ENV A=${B:?set it}: B: set it"),
        ("FROM tiny\nRUN exit 3", [], "RUN exit 3: it ended with exit status 3"),
        ("FROM tiny\nRUN sleep 600", ["--timeout=300ms"], "stopped at its --timeout"),
        ("FROM tiny\nUSER ghost\nRUN true", [], "no user 'ghost'"),
        ("FROM tiny", ["--warm-up=echo why; exit 4"], "failed with status 4: why"),
        ("FROM tiny", ["--secret=NOT_SET@a.test"], "$NOT_SET is not set"),
    ]:
        assert expected in fail(tiny, *words(tiny, text, *flags))
    assert (os.listdir("home/templates"), len(os.listdir("home/images"))) == (["tiny"], 1)
    assert "is for a Dockerfile" in fail(tiny, "template", "build", "--warm-up=x")
