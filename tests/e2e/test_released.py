"""The first release's own programs fill a state folder, and today's open all of it, whole.

This is a promise to users. Add to these tests, and never weaken them.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import engine
from console_session import console_link, sign_in
from e2b import Sandbox, Template
from e2b_code_interpreter import Sandbox as Interpreter
from harness import OLD_RUNSC, RELEASED, output_of, policy_file, wait_until
from images import bring, busybox, layout
from released import check_saved, first_release, upgrading, write_saved
from service import own_home


@pytest.fixture
def home():
    with own_home(RELEASED / "home", ("base", "python")) as folder:
        yield folder


@pytest.fixture
def upgrade(home, monkeypatch):
    with ExitStack() as stack:
        yield lambda cloche, **env: stack.enter_context(upgrading(cloche, home, monkeypatch, **env))


@pytest.mark.contract
def test_paused_sandboxes_and_snapshots(upgrade, tier):
    service, to_today = upgrade(engine(tier))
    saved = write_saved(service.output, with_memory=tier != "container")
    to_today()
    check_saved(service.output, saved)


def test_a_folder_is_copied_by_way_of_an_old_agent(upgrade, container):
    service, to_today = upgrade(container)
    sandbox = service.output("create", "base")
    to_today()
    Path("tree/inner").mkdir(parents=True)
    Path("tree/inner/file").write_text("copied")
    service.output("cp", "tree", f"{sandbox}:")
    service.output("cp", f"{sandbox}:tree", "back")
    assert Path("back/inner/file").read_text() == "copied"


def test_sandboxes_that_debians_runsc_saved(upgrade, gvisor):
    service, to_today = upgrade(gvisor, CLOCHE_RUNSC=OLD_RUNSC)
    saved = write_saved(service.output, with_memory=False, leaves_one_running=False)
    to_today()
    check_saved(service.output, saved)


def test_keys_and_a_paused_interpreter(upgrade, gvisor):
    service, to_today = upgrade(gvisor)
    key = service.output("key", "create", "--max-sandboxes=3", "team")
    sandbox = Interpreter.create(api_key=key, envs={"A": "set"}, metadata={"k": "v"})
    sandbox.run_code("answer = 42")
    sandbox.pause()
    keys = service.output("key", "ls")
    to_today()

    assert service.output("key", "ls") == keys
    assert Sandbox.list().next_items() == []  # the default owner's key, which still works
    again = Interpreter.connect(sandbox.sandbox_id, api_key=key)
    assert again.run_code("answer").text == "42"
    assert (again.commands.run("echo $A").stdout, again.get_info().metadata) == (
        "set\n",
        {"k": "v"},
    )
    site = sign_in(console_link(service.cloche, "--owner=team"))
    routes = f"/cloche/v1/sandboxes/{sandbox.sandbox_id}"
    assert site.request("GET", f"{routes}/files").json["path"] == "/home/user"
    with site.open("POST", f"{routes}/terminals", {"cols": 80, "rows": 24}) as stream:
        assert b'"pid"' in stream.readline() and len(again.commands.list()) == 1
    wait_until(lambda: not again.commands.list(), "the old guest's shell to follow its stream")
    assert Interpreter.create().run_code("1 + 1").text == "2"  # the old template, newly started


def test_template_that_a_key_built_takes_tags(upgrade, container):
    service, to_today = upgrade(container)
    key = {"api_key": service.output("key", "create", "team")}
    built = Template().from_base_image().run_cmd("echo old > note")
    Template.build(built, "app", memory_mb=512, **key)
    to_today()

    (default,) = Template.get_tags("app", **key)
    assert Template.assign_tags("app", "old", **key).build_id == default.build_id
    assert [each.template_id for each in Template.list(**key).next_items()] == ["app"]
    assert not Template.exists("app")
    for name in "app", "app:old", f"app:{default.build_id}":
        with Sandbox.create(name, **key) as sandbox:
            assert (sandbox.files.read("note"), sandbox.get_info().memory_mb) == ("old\n", 512)


def test_templates_and_a_task_with_its_log_and_receipt(home, gvisor):
    today = replace(gvisor, env={"CLOCHE_HOME": str(home)})
    old = first_release(today)

    def output(cloche, *words):
        done = cloche.command(*words)
        assert done.returncode == 0, done
        return done.stdout

    bring(old, layout("tiny", busybox()), "--name=tiny")
    Path("context").mkdir()
    Path("context/Dockerfile").write_text("FROM tiny\nRUN echo built > /note\n")
    output(old, "template", "build", "--isolation=gvisor", "--file=context/Dockerfile", "built")
    task = output(old, "task", "create", "--prompt=Count to three").decode().strip()
    assert output_of(old.sh("seq 3 | tee counted", "--task", task, "--out=out")) == "1\n2\n3\n"
    Path("receipt").write_bytes(output(old, "task", "receipt", task))
    shown = [
        ("template", "ls", "--json"),
        ("key", "public"),
        *(("log", "--json", name) for name in (task, "receipt")),
    ]
    before = [output(old, *words) for words in shown]

    assert [output(today, *words) for words in shown] == before
    assert output_of(today.json("--template=built", "--", "cat", "/note")) == "built\n"
    assert output_of(today.code("import pandas; print('warm')")) == "warm\n"
    Path("key.pem").write_bytes(before[1])
    output(today, "verify", "--key=key.pem", "receipt")
    output(today, "replay", "--key=key.pem", "receipt")
    assert output_of(today.sh("echo more", "--task", task)) == "more\n"
    Path("longer").write_bytes(output(today, "task", "receipt", task))
    output(today, "verify", "--key=key.pem", "longer")
    assert output(today, "log", "longer").count(b"echo more") == 1


def test_a_policy_is_learnt_from_an_old_receipt(home, gvisor, world):
    today = world.host(replace(gvisor, env={"CLOCHE_HOME": str(home)}))
    job = "for url in api.test/a api.test/b other.test; do curl -sf $url; done; true"
    rule = policy_file(allow=[{"host": "api.test", "paths": ["/a"]}])
    assert output_of(first_release(today).sh(job, rule, "--receipt=receipt")) == "hello\n"
    Path("learnt.json").write_bytes(today.command("policy", "learn", "receipt").stdout)
    assert (
        output_of(today.sh(f"{job}; curl -sf api.test/c; true", "--policy=learnt.json"))
        == "hello\n" * 3
    )
