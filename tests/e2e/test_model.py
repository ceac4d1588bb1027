"""Random lives of sandboxes, against a model. CLOCHE_TEST_ROUNDS gives the number of seeds."""

import json
import random
from dataclasses import dataclass, replace

import pytest
from conftest import FAST_TIERS, engine

STEPS = 60
MOST_SANDBOXES = 4
NEVER_MADE = "0" * 20
ODDS = {
    "create": 2,
    "write": 5,
    "pause": 3,
    "resume": 3,
    "snapshot": 2,
    "copy": 1,
    "fork": 2,
    "rollback": 3,
    "kill": 1,
    "restart": 1,
}


@dataclass(frozen=True)
class Expected:
    state: str = "running"
    notes: str = ""


class Model:
    def __init__(self, service, seed):
        self.service, self.random = service, random.Random(seed)
        self.sandboxes, self.snapshots, self.killed = {}, {}, []

    def attempt(self, works, *words):
        done = self.service.cloche.command(*words)
        assert (done.returncode, bool(done.stderr)) == ((0, False) if works else (125, True)), done
        return done.stdout.decode().strip() if works else None

    def state(self, sandbox):
        return self.sandboxes[sandbox].state if sandbox in self.sandboxes else None

    def change(self, sandbox, **fields):
        self.sandboxes[sandbox] = replace(self.sandboxes[sandbox], **fields)

    def create(self, _):
        self.sandboxes[self.attempt(True, "create", "--timeout=1h", "base")] = Expected()

    def write(self, sandbox):
        word, runs = f"{self.random.getrandbits(32):x};", self.state(sandbox) == "running"
        self.attempt(runs, "exec", sandbox, "sh", "-c", f"printf '{word}' >> notes")
        if runs:
            self.change(sandbox, notes=self.sandboxes[sandbox].notes + word)

    def pause(self, sandbox):
        if self.attempt(self.state(sandbox) == "running", "pause", sandbox) is not None:
            self.change(sandbox, state="paused")

    def resume(self, sandbox):
        if self.attempt(sandbox in self.sandboxes, "resume", sandbox) is not None:
            self.change(sandbox, state="running")

    def snapshot(self, sandbox):
        name = self.random.choice("xy")
        if self.attempt(self.state(sandbox) == "running", "snapshot", f"--name={name}", sandbox):
            self.snapshots[name] = self.sandboxes[sandbox]

    def copy(self, _):
        name = self.random.choice("xy")
        if made := self.attempt(name in self.snapshots, "create", "--timeout=1h", name):
            self.sandboxes[made] = self.snapshots[name]

    def fork(self, sandbox):
        works = self.state(sandbox) == "running" and self.service.isolation != "container"
        if made := self.attempt(works, "fork", sandbox):
            self.sandboxes[made] = self.sandboxes[sandbox]

    def rollback(self, sandbox):
        name = self.random.choice("xy")
        can_start = self.state(sandbox) == "running" or sandbox in self.killed
        if (
            self.attempt(can_start and name in self.snapshots, "rollback", sandbox, name)
            is not None
        ):
            self.sandboxes[sandbox] = self.snapshots[name]
            self.killed = [each for each in self.killed if each != sandbox]

    def kill(self, sandbox):
        if self.attempt(sandbox in self.sandboxes, "rm", sandbox) is not None:
            del self.sandboxes[sandbox]
            self.killed.append(sandbox)

    def restart(self, _):
        self.random.choice([self.service.process.kill, self.service.process.terminate])()
        self.service.process.wait()
        self.service.start()

    def check(self, sandboxes):
        listed = json.loads(self.service.output("ls", "--json"))
        assert {item["sandboxID"]: item["state"] for item in listed} == {
            sandbox: expected.state for sandbox, expected in self.sandboxes.items()
        }
        for sandbox in sandboxes:
            if self.state(sandbox) == "running":
                notes = self.service.output("exec", sandbox, "sh", "-c", "touch notes; cat notes")
                assert notes == self.sandboxes[sandbox].notes

    def step(self):
        (action,) = self.random.choices(list(ODDS), list(ODDS.values()))
        if not self.sandboxes:
            action = "create"
        elif action in ("create", "copy", "fork") and len(self.sandboxes) >= MOST_SANDBOXES:
            action = "kill"
        sandbox = self.random.choice([*self.sandboxes] * 4 + self.killed[-2:] + [NEVER_MADE])
        print(action, sandbox)
        getattr(self, action)(sandbox)
        self.check([sandbox])


@pytest.mark.slow
@pytest.mark.tiers(*FAST_TIERS)
def test_lifecycle(serve, tier, seed):
    model = Model(serve(engine(tier)), seed)
    model.create(None)
    for _ in range(STEPS):
        model.step()
    for sandbox in model.sandboxes:
        model.resume(sandbox)
    model.check(model.sandboxes)
