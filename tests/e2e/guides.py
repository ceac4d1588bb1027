"""Follows a page of the manual as a reader would, in the tests' world.

A page's fenced blocks mean this:

- An `sh` block is typed into a shell, and must succeed. Exported variables last to the next block.
- An `sh` block that begins with "# Leave this running" gets a terminal of its own.
- `python` blocks with no `sh` block between them are one program.
- A `text` block after one of those is what it prints. A block that has none must print nothing.
- A last line of `...` in a `text` block stands for the rest of the output.
- A `text` block after another `text` block is what the command that was left running prints next.
"""

import json
import os
import pty
import re
import shlex
import subprocess
import sys
import threading
import tty
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from harness import BUILD, PATIENCE, ROOT, wait_until
from world import World

# The hosts that the pages name, and what their model answers.
HOSTS = ["example.com", "api.example.com", "tracker.example.net"]
REPLIES = [
    "$ cat total.py",
    r"$ sed -i 's/prices\[1:]/prices/' total.py && python3 total.py",
    "The sum skipped the first price, and I removed the slice.",
]
LEAVE_RUNNING = "# Leave this running"
EXAMPLES_IN_PAGES = "/usr/share/cloche/examples"
PROGRAM = (BUILD / "cloche").resolve()
# An installed cloche is PREFIX/libexec/cloche/cloche, and has examples of its own.
IS_INSTALLED = PROGRAM.match("libexec/cloche/cloche")
EXAMPLES = PROGRAM.parents[2] / "share/cloche/examples" if IS_INSTALLED else ROOT / "examples"

# Ids and digests, with an approval's number; times; and the length of a log, which counts the
# sample hooks that the host's git puts in a new repository.
VARIES = re.compile(r"\b[0-9a-f]{8,}\b(?:-\d+)?|\d{4}-\d\d-\d\dT[\d:.]+Z|\d+ entries")

# The tests are root already. Like the real sudo, this drops the variables that it is not told to
# keep. Only what it runs is given the state folder.
SUDO = """#!/bin/bash
kept=()
if [[ $1 == --preserve-env=* ]]; then
    name=${{1#*=}}
    kept=("$name=${{!name}}")
    shift
fi
exec env --ignore-environment {variables} "${{kept[@]}}" "$@"
"""


@dataclass
class Step:
    language: str  # "text" if there is nothing to type
    code: str = ""
    shown: str = ""


def steps_of(page):
    steps = []
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S):
        if language != "text":
            steps.append(Step(language, code=text))
        elif steps and not steps[-1].shown:
            steps[-1].shown = text
        else:
            steps.append(Step(language, shown=text))
    return steps


def guide(name):
    return steps_of(ROOT / f"docs/guide-{name}.md")


def scripted_model(request):
    turn = [message["role"] for message in json.loads(request.body)["messages"]].count("assistant")
    message = {"role": "assistant", "content": REPLIES[turn]}
    request.reply(json.dumps({"choices": [{"message": message}]}).encode())


def world_of_pages(monkeypatch, folder):
    """One with the pages' hosts in its zone and its certificate."""
    monkeypatch.setattr("world.NAMES", HOSTS)
    return World(folder)


def check_coding_agent(reader, world):
    world.routes["/v1/chat/completions"] = scripted_model
    reader.follow(guide("coding-agent"))
    keys = [request.headers["Authorization"] for request in world.requests]
    assert keys == [f"Bearer {reader.env['API_KEY']}"] * len(REPLIES)


def in_order(text):
    """Cloche's own lines come last, since they race with a sandbox's output to the terminal."""
    return "\n".join(sorted(text.splitlines(), key=lambda line: line.startswith("cloche: ")))


class Terminal:
    """One command, on a terminal because Cloche says more to a person than to a pipe."""

    def __init__(self, command, env):
        ours, theirs = pty.openpty()
        tty.setraw(theirs)
        self.process = subprocess.Popen(
            command, env=env, stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        self.printed = b""
        self.listener = threading.Thread(target=self.listen, args=[ours], daemon=True)
        self.listener.start()

    def listen(self, fd):
        with open(fd, "rb", buffering=0) as screen, suppress(OSError):  # EIO is the end
            while data := screen.read(65536):
                self.printed += data

    def lines(self, count):
        """Waits for the first so many. There are fewer if the command ends, or is stuck."""
        with suppress(AssertionError):
            wait_until(
                lambda: not self.listener.is_alive() or self.printed.count(b"\n") >= count, "lines"
            )
        return self.printed.decode().splitlines()[:count]

    def finish(self):
        """All that the command printed. It must succeed."""
        try:
            self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self.listener.join(PATIENCE)
        assert self.process.returncode == 0, f"{self.process.args[-1]}\n{self.printed.decode()}"
        return self.printed.decode()


class Reader:
    """Works in the current folder. `scratch` is another, for what the reader must not see."""

    def __init__(self, world, home, scratch, program=PROGRAM):
        self.prefix, self.scratch = world.prefix(), scratch
        self.actual = {}  # the id that was printed, for each id that the page shows
        self.examples_on_host = EXAMPLES_IN_PAGES  # a pattern
        self.left_running = None
        self.lines_read = 0
        # None of the real host's variables, and so none of its proxies, keys or git settings.
        path = f"{scratch}:{Path(sys.executable).parent}:/usr/sbin:/usr/bin"
        marks = "ASAN_OPTIONS", "UBSAN_OPTIONS", "CLOCHE_TEST_RUN"
        self.env = {"PATH": path, "HOME": str(scratch)} | {
            name: os.getenv(name, "") for name in marks
        }
        as_root = self.env | {"CLOCHE_HOME": home, "SSL_CERT_FILE": world.authority}
        variables = shlex.join(f"{name}={value}" for name, value in as_root.items())
        (scratch / "sudo").write_text(SUDO.format(variables=variables))
        (scratch / "sudo").chmod(0o755)
        (scratch / "cloche").symlink_to(program)

    def follow(self, steps):
        for language, group in groupby(steps, lambda step: step.language):
            if language == "python":
                self.run_program(list(group))
                continue
            for step in group:
                if language == "text":
                    self.watch(step.shown)
                elif step.code.startswith(LEAVE_RUNNING):
                    self.start(step.code.split("\n", 1)[1])
                    self.watch(step.shown)
                else:
                    assert language == "sh", step
                    self.compare(self.type(step.code), step.shown)

    def compare(self, printed, shown):
        if shown.endswith("\n...\n"):
            shown = shown.removesuffix("...\n")
            printed = "\n".join(printed.splitlines()[: shown.count("\n")])
        printed, shown = in_order(printed), in_order(shown)
        assert VARIES.sub("*", printed) == VARIES.sub("*", shown), f"it printed:\n{printed}"
        self.actual.update(zip(VARIES.findall(shown), VARIES.findall(printed), strict=True))

    def shell(self, code):
        code = VARIES.sub(lambda match: self.actual.get(match[0], match[0]), code)
        code = re.sub(self.examples_on_host, shlex.quote(str(EXAMPLES)), code)
        return [*self.prefix, "bash", "-euo", "pipefail", "-c", code]

    def type(self, code):
        exported = self.scratch / "exported"
        command = self.shell(f"{code}\nenv --null >{shlex.quote(str(exported))}")
        printed = Terminal(command, self.env).finish()
        self.env = dict(pair.split("=", 1) for pair in exported.read_text().split("\0")[:-1])
        return printed

    def run_program(self, steps):
        program = "print(end='\\0')\n".join(step.code for step in steps)
        outputs = Terminal([*self.prefix, "python3", "-c", program], self.env).finish().split("\0")
        for printed, step in zip(outputs, steps, strict=True):
            self.compare(printed, step.shown)

    def start(self, command):
        assert not self.left_running, "a page can leave only one command running"
        self.left_running = Terminal(self.shell(f"exec {command}"), self.env)

    def watch(self, shown):
        start = self.lines_read
        self.lines_read += shown.count("\n")
        self.compare("\n".join(self.left_running.lines(self.lines_read)[start:]), shown)

    def leave(self):
        """Also after a failure, when a server may still have sandboxes."""
        if self.left_running and (process := self.left_running.process).poll() is None:
            remove = "sudo cloche ls --json | jq -r '.[].sandboxID' | xargs -r sudo cloche rm"
            try:
                self.type(f"if sudo cloche status; then {remove}; fi")
            finally:
                process.terminate()
                process.wait(PATIENCE)
