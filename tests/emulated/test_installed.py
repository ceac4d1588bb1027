"""An ordinary user's sandboxes, and the systemd unit."""

import base64
import json
import os
import shutil
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from harness import (
    BUILD,
    FIRST_JAIL_ID,
    HOME,
    ROOT,
    Cloche,
    children_of,
    output_of,
    statuses,
    wait_until,
)
from images import succeed
from service import as_operator
from test_cgroup_v2 import system

UID = 1500
STATE = Path("/mnt/users-state")


@pytest.fixture(scope="module")
def account():
    """Its subordinate ids are those that the templates have, which spares a copy of them."""
    system("useradd", f"--uid={UID}", "--create-home", "tester")
    os.chmod("/dev/net/tun", 0o666)  # as udev does, which this host lacks
    for name in "subuid", "subgid":
        Path("/etc", name).write_text(f"tester:{FIRST_JAIL_ID}:65536\n")
    image = (HOME / "templates/base").resolve()
    own = STATE / "images" / image.name
    (own / "rootfs").mkdir(parents=True)
    (STATE / "templates").mkdir()
    (STATE / "templates/base").symlink_to(f"../images/{image.name}")
    shutil.copy(image / "manifest.json", own)
    system("chown", "-R", "-h", "tester:", STATE)
    system("mount", "--bind", image / "rootfs", own / "rootfs")
    system("systemctl", "start", f"user@{UID}.service")
    yield
    system("systemctl", "stop", f"user@{UID}.service")
    system("umount", own / "rootfs")


def as_user(isolation, *wrapper):
    """From a cgroup that is not the user's, as a login session's is not."""
    env = {"CLOCHE_HOME": str(STATE), "HOME": "/home/tester", "XDG_RUNTIME_DIR": f"/run/user/{UID}"}
    become = (
        "setpriv",
        f"--reuid={UID}",
        f"--regid={UID}",
        "--clear-groups",
        "env",
        "--chdir=/home/tester",
    )
    return Cloche(isolation, env, prefix=(*wrapper, *become))


@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_ordinary_user_runs_a_task_within_its_limits(account, tier):
    cloche = as_user(tier)
    result = cloche.sh("id -un > who; cat /proc/version", f"--out={tier}", "--cold")
    assert (os.uname().release in output_of(result)) == (tier == "container")
    made = Path("/home/tester", tier, "who")
    assert (made.read_text(), made.stat().st_uid) == ("user\n", UID)
    assert ("keeps its files in memory" in result.get("notice", "")) == (tier == "container")
    if tier == "container":
        assert cloche.sh("tail /dev/zero", "--memory=32M")["ended_by"] == "memory"


@pytest.mark.parametrize("tier", ["container", "gvisor"])
def test_ordinary_user_has_mounts_beneath_usr_and_beneath_a_folder(account, tier):
    script = """mount -t tmpfs none /usr/local/share
    mkdir -p /mnt/data/inner; echo shown > /mnt/data/a
    mount -t tmpfs none /mnt/data/inner; touch /mnt/data/inner/hidden; exec "$@" """
    cloche = as_user(tier, "unshare", "--mount", "sh", "-ec", script, "-")
    inside = "cat /data/a; ls /data/inner; touch /data/b 2>&- || curl -s http://other.test"
    result = cloche.sh(inside, "--mount=/mnt/data:/data", "--allow=api.test", "--cold")
    assert output_of(result).startswith("shown\nCloche's network policy denied other.test:80")
    assert "only root can share /mnt/data" in result["notice"]


def test_ordinary_user_builds_a_template_of_layers(account):
    cloche, context = as_user("gvisor"), Path("/home/tester/context")
    context.mkdir()
    (context / "Dockerfile").write_text(
        "FROM base\nRUN rm -r /etc/apt /usr/bin/tac && mkdir /etc/apt && echo new > /etc/apt/new"
    )
    words = ["template", "build", "--file=context/Dockerfile", "--isolation=gvisor"]
    succeed(cloche, *words, "--memory=256M", "--disk=256M", "app")
    for tier in "container", "gvisor":
        result = as_user(tier).sh("ls /etc/apt; ! command -v tac", "--template=app", "--cold")
        assert output_of(result) == "new\n"
    succeed(cloche, "template", "rm", "app")
    succeed(cloche, "gc")
    assert os.listdir(STATE / "layers") == []


def test_ordinary_user_s_server_confines_its_api(account):
    cloche = as_user("gvisor")

    def output(*words):
        done = cloche.command(*words)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    # As the user's own systemd would run it. Twice, since the database changes its group.
    scope = ("systemd-run", "--user", "--scope", "--quiet", "--property=Delegate=yes")
    server = replace(cloche, prefix=(*cloche.prefix, *scope))
    with server.serve("base=0") as process:
        (api,) = children_of(process.pid, "cloche-api")
        status = statuses()[api]
        assert int(status["Uid"][0]) not in (0, UID)
        assert (int(status["CapEff"][0], 16), status["Seccomp"]) == (0, ["2"])
        task = as_operator(STATE, "POST", "/cloche/v1/tasks", {"prompt": "Note"})[1]["taskID"]
        sandbox = output("create", f"--task={task}", "base")
        output("exec", sandbox, "sh", "-c", "echo kept > note")
        output("pause", sandbox)
    with server.serve("base=0"):
        output("resume", sandbox)
        assert output("exec", sandbox, "cat", "note") == "kept"
        output("rm", sandbox)
        receipt = as_operator(STATE, "GET", f"/cloche/v1/tasks/{task}/receipt")[1]
        assert b"echo kept" in base64.b64decode(receipt["payload"])
    assert (STATE / "state.db").stat().st_uid == UID


def test_writable_container_removes_the_images_folders_or_is_refused(account, container):
    script = "rm -r /etc/apt && mkdir /etc/apt && ls -A /etc/apt && echo removed"
    assert output_of(container.sh(script, "--writable")) == "removed\n"
    result = as_user("container").sh(script, "--writable")
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 6):
        assert output_of(result) == "removed\n"
    else:
        assert "before Linux 6.6, a writable container needs a disk" in result["error"]


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        ("mount --bind /dev/null /etc/subuid", "sudo usermod --add-subuids"),
        ("rm /usr/bin/newuidmap", "sudo apt install uidmap"),
        (
            "echo 0 > /proc/sys/kernel/unprivileged_userns_clone",
            "sudo sysctl -w kernel.unprivileged_userns_clone=1",
        ),
        # This kernel lacks Ubuntu's setting, so it is only shown, beside a real refusal.
        (
            "echo 0 > /proc/sys/kernel/unprivileged_userns_clone;"
            " mount -t tmpfs none /proc/sys/kernel;"
            " echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns",
            "sudo apparmor_parser -r /etc/apparmor.d/cloche",
        ),
    ],
    ids=["ids", "uidmap", "sysctl", "apparmor"],
)
def test_doctor_gives_the_fix(account, change, fix):
    shutil.copy("/usr/bin/newuidmap", "newuidmap")
    try:
        done = as_user(
            "gvisor", "unshare", "--mount", "sh", "-ec", f'{change}; exec "$@"', "-"
        ).command("doctor", "--json")
    finally:
        shutil.copy("newuidmap", "/usr/bin/newuidmap")
        Path("/proc/sys/kernel/unprivileged_userns_clone").write_text("1")
    assert done.returncode == 1
    assert all(fix in tier["problem"] for tier in json.loads(done.stdout)["tiers"])


def test_unit_keeps_sandboxes_through_a_crash_and_a_restart(container):
    unit = Path("/run/systemd/system/cloche.service")
    unit.write_text((ROOT / "deploy/cloche.service.in").read_text().replace("@BIN@", str(BUILD)))
    Path("/etc/default/cloche").write_text(
        f'CLOCHE_HOME={HOME}\nCLOCHE_OPTIONS="--isolation container --pool base=0"\n'
    )

    def server():
        return int(system("systemctl", "show", "--value", "--property=MainPID", "cloche"))

    def restart():
        system("systemctl", "restart", "cloche")
        wait_until(container.status, "the server")

    try:
        restart()
        sandbox = container.command("create").stdout.decode().strip()
        assert container.command("exec", sandbox, "touch", "kept").returncode == 0
        assert list(Path("/sys/fs/cgroup/cloche.slice").glob("*.scope/cloche-*/memory.max"))
        process = container.command("exec", sandbox, "sh", "-c", "sleep 999 >&- 2>&- & echo $!")
        for victim in "cloche-api", None:
            crashed = server()
            (pid,) = children_of(crashed, victim) if victim else [crashed]
            os.kill(pid, signal.SIGKILL)
            wait_until(
                lambda old=crashed: server() not in (0, old) and container.status(), "systemd"
            )
            name = container.command("exec", sandbox, "cat", f"/proc/{int(process.stdout)}/comm")
            assert name.stdout == b"sleep\n", name
        restart()
        assert container.command("exec", sandbox, "ls").stdout == b"kept\n"
        container.command("rm", sandbox)
    finally:
        subprocess.run(["systemctl", "stop", "cloche"], check=False)


def test_ordinary_user_s_confined_commands_copy_and_roll_back(account):
    cloche, folder = as_user("container"), Path("/home/tester")

    def output(*words, **options):
        done = cloche.command(*words, **options)
        assert done.returncode == 0, done
        return done.stdout.decode().strip()

    system("runuser", "tester", "-c", "cd; mkdir tree; echo given > tree/file")
    calls = [
        ("run_command", {"command": "cp tree/file made"}),
        ("snapshot", {}),
        ("run_command", {"command": "rm made"}),
        ("rollback", {}),
    ]
    lines = "\n".join(
        json.dumps({"id": i, "method": "tools/call", "params": {"name": name, "arguments": given}})
        for i, (name, given) in enumerate(calls)
    )
    flags = ("--isolation=container", "--template=base", "--in=tree", "--out=from-mcp")
    assert output("mcp", *flags, input=lines.encode()).count('"isError": false') == len(calls)

    scope = ("systemd-run", "--user", "--scope", "--quiet", "--property=Delegate=yes")
    with Cloche("container", cloche.env, prefix=(*cloche.prefix, *scope)).serve("base=0"):
        sandbox = output("create", "base")
        output("cp", "tree", f"{sandbox}:")
        assert output("exec", sandbox, "cat", "tree/file") == "given"
        output("cp", f"{sandbox}:tree", "from-cp")
        output("rm", sandbox)
    for made in folder / "from-mcp/made", folder / "from-cp/file":
        assert (made.read_text(), made.stat().st_uid) == ("given\n", UID)
