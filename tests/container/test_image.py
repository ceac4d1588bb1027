"""The container image under Podman, started as docs/container.md and the Compose file say."""

import json
import shlex
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from compose import SERVICE, composed
from harness import FIRST_JAIL_ID, PATIENCE, ROOT
from podman import IMAGE, PUBLISHED, without

# The network of these tests, in which the server's port then needs no forwarding.
OPTIONS = [*without(PUBLISHED, "--publish"), "--network", "host"]
WORK = """
from e2b import Template
from e2b_code_interpreter import Sandbox

sandbox = Sandbox.create()
sandbox.files.write("a.csv", "n\\n20\\n22\\n")
sandbox.run_code("import pandas; total = pandas.read_csv('a.csv').n.sum()")
assert sandbox.commands.run("sudo id -u; tail /dev/zero; echo $?").stdout == "0\\n137\\n"
sandbox.pause()
(copy,) = Sandbox.connect(sandbox.sandbox_id).fork()
assert copy.run_code("int(total)").text == "42"
copy.kill()

Template.build(Template().from_template("base").run_cmd("echo built > /home/user/mark"), "mine")
built = Sandbox.create("mine")
assert built.files.read("mark") == "built\\n"
built.kill()
print(sandbox.sandbox_id)
"""


def with_sdk(podman, program):
    exports = podman.inside("cloche", "env")
    env = dict(word.split("=", 1) for word in shlex.split(exports) if word != "export")
    assert env["E2B_API_URL"] == "http://127.0.0.1:7070"
    return subprocess.check_output(
        [sys.executable, "-c", program], env=env, text=True, timeout=PATIENCE
    ).strip()


def lacks(podman, *options):
    done = podman.once(*options, IMAGE, "doctor", "--json")
    findings = json.loads(done.stdout)
    assert (done.returncode == 0) == findings["ok"] == (not findings["container"]["lacks"])
    return findings["container"]["lacks"]


def test_the_manuals_command_serves_the_api_and_the_console_from_a_new_volume(podman):
    probe = podman.once(IMAGE, "--version")
    if "netavark" in probe.stderr:
        pytest.skip(f"this kernel cannot give a container a bridge: {probe.stderr}")
    with podman.serving(*without(PUBLISHED, "--volume"), "--rm", IMAGE):
        program = "import e2b; print(e2b.Sandbox.create().commands.run('dmesg').stdout)"
        assert "gVisor" in with_sdk(podman, program)
        assert podman.inside("cloche", "console").startswith("http://console.localhost:7070/#")
        page = urllib.request.Request(
            "http://127.0.0.1:7070/", headers={"Host": "console.localhost"}
        )
        assert b"<script" in urllib.request.urlopen(page).read()


def test_work_with_the_fewest_privileges_outlives_the_container(podman):
    with podman.serving(*composed(), IMAGE):
        sandbox = with_sdk(podman, WORK)
        assert podman.stop() == 0
    with podman.serving(*composed(), IMAGE):
        assert "building the template" not in podman.log()
        program = "from e2b_code_interpreter import Sandbox\n"
        program += (
            f"s = Sandbox.connect('{sandbox}'); print(s.run_code('int(total)').text); s.kill()"
        )
        assert with_sdk(podman, program) == "42"


@pytest.mark.parametrize(
    "start",
    [
        ["--init", IMAGE, "serve", "--pool=base=1"],
        ["--entrypoint=cloche", IMAGE, "serve", "--pool=base=1"],
        ["--entrypoint=bash", IMAGE, "-c", "sleep infinity & cloche serve --pool=base=1; exit"],
    ],
    ids=["under-an-init", "as-the-first-process", "under-a-shell"],
)
def test_it_serves_beside_processes_that_are_started_later(podman, start):
    with podman.serving(*OPTIONS, *start):
        podman.do("exec", "--detach", "cloche", "sleep", "infinity")
        hog = podman.inside("sh", "-c", "cloche run --json --memory=128M -- tail /dev/zero; true")
        assert json.loads(hog)["ended_by"] == "memory"
        script = "id=$(cloche create) && cloche exec $id -- echo hello && cloche rm $id >&2"
        assert podman.inside("sh", "-c", script) == "hello\n"
        # Cloche's mounts are its own.
        assert " /proc/sys proc ro," in podman.inside("cat", "/proc/mounts")


def test_unpacked_templates_keep_their_modes_and_owners(podman):
    script = "stat -c '%a %U %G' /usr/bin/chage /usr/local/bin"
    done = podman.once(*OPTIONS, IMAGE, "run", "--template=python", "--", "sh", "-c", script)
    assert done.stdout.splitlines() == ["2755 root shadow", "775 root staff"], done.stderr


def test_sandboxes_are_refused_at_the_containers_memory_limit(podman):
    serve = IMAGE, "serve", "--pool=base=0", "--min-free-memory=2G"
    for limit, is_refused in ("1g", True), ("4g", False):
        with podman.serving(*OPTIONS, f"--memory={limit}", *serve):
            done = podman.attempt(
                "exec", "cloche", "sh", "-c", "id=$(cloche create) && cloche rm $id"
            )
            assert (done.returncode != 0) == ("--min-free-memory" in done.stderr) == is_refused


def test_doctor_finds_nothing_lacking_under_podmans_own_filter(podman):
    assert lacks(podman, *without(OPTIONS, "--security-opt", "seccomp")) == []


def test_doctor_names_each_capability_that_is_lacking(podman):
    (named,) = lacks(podman, *without(composed(), "--cap-add"))
    assert named.split()[2:] == [f"--cap-add={name}" for name in SERVICE["cap_add"]]
    refused = podman.once(*without(OPTIONS, "--cap-add"), IMAGE)
    assert refused.returncode != 0
    assert "this container lacks capabilities; add --cap-add=SYS_ADMIN" in refused.stderr


@pytest.mark.parametrize(
    ("call", "advice"), [("pivot_root", "seccomp=unconfined"), ("mount", "apparmor=unconfined")]
)
def test_doctor_names_a_call_that_is_refused(podman, tmp_path, call, advice):
    """A filter stands in for Docker's, and for AppArmor."""
    rule = {"names": [call], "action": "SCMP_ACT_ERRNO"}
    profile = Path(tmp_path, "filter.json")
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    options = without(OPTIONS, "--security-opt", "seccomp")
    (named,) = lacks(podman, *options, f"--security-opt=seccomp={profile}")
    assert advice in named


def test_doctor_names_the_ids_that_a_remapped_container_lacks(podman):
    ids = "--uidmap=0:200000:65536", "--gidmap=0:200000:65536"
    options = without(without(OPTIONS, "--volume"), "--network")
    named = lacks(podman, *options, *ids, "--network=none")
    assert f"ids {FIRST_JAIL_ID} to " in named[0]
    assert named[0].split(",")[0].split("ids ")[1] in (ROOT / "docs/container.md").read_text()


def test_doctor_names_a_state_folder_that_is_on_no_volume(podman):
    (named,) = lacks(podman, *OPTIONS, "--env=CLOCHE_HOME=/srv/state")
    assert "--volume" in named
