"""Bad input and broken hosts: exit status 125, a message with the cause, and nothing run."""

import json
import os
from pathlib import Path

import pytest
from harness import OLD_RUNSC, default_tier, output_of, why_no_kvm


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--in", "missing.csv"], "'missing.csv' (check its path): No such file"),
        (["--in", "/dev/null"], "is not a file or folder"),
        (["--in", "a/same", "--in", "b/same"], "have the same name; rename one"),
        (["--code", "missing.py"], "cannot read the script 'missing.py'"),
        (["--code", "a"], "is a folder"),
        (["--out", "a/same"], "--out: cannot write to a folder"),
        (["--template", "nope"], "no template 'nope'"),
        (["--template", "../base"], "is not a template name"),
        (["--isolation", "vm"], "no isolation tier 'vm'; choose auto, microvm"),
        (["--memory", "lots"], "--memory: 'lots' is not a size; write one like 512M"),
        (["--memory", "512"], "--memory must be from 8 MiB"),
        (["--disk", "-1G"], "--disk: '-1G' is not a size"),
        (["--disk", "0"], "--disk must be from"),
        (["--cpus", "100000"], "--cpus must be from 0.05 to"),
        (["--pids", "1.5"], "is not a whole number"),
        (["--timeout", "0"], "--timeout must be from"),
        (["--timeout", "soon"], "is not a duration"),
        (["--env", "NAME"], "write NAME=VALUE"),
        (["--mem", "1G"], "there is no option --mem; see 'cloche run --help'"),
        (["--writable=no"], "takes no value"),
        (["--out"], "--out needs a value"),
        (["--env", "A=" + "x" * 130_000], "pass a file with --in"),
    ],
    ids=lambda value: " ".join(value)[:30] if isinstance(value, list) else "",
)
def test_bad_run(container, flags, message):
    for folder in "ab":
        Path(folder).mkdir()
        Path(folder, "same").touch()
    done = container.run(*flags, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (125, b"")
    assert message in done.stderr.decode()
    assert message in container.json(*flags, "--", "echo", "ran")["error"]


def test_sizes_and_times_as_people_type_them(container):
    flags = ["--memory=512mb", "--disk", "1.5GiB", "--timeout", "2m", "--cpus", ".5"]
    assert output_of(container.sh("df -B1 --output=size ~", *flags)).split()[1] == str(3 << 29)


def test_memory_below_what_the_template_needs(container):
    result = container.code("print('ran')", "--memory", "16M")
    assert result["exit_code"] == 125
    assert "needs more than 16 MiB before any command; raise --memory" in result["error"]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "Usage: cloche COMMAND"),
        (["fly"], "there is no command 'fly'"),
        (["run"], "there is nothing to run"),
        (["serve", "--pool", "base"], "write TEMPLATE=N"),
        (["serve", "--pool", "base=2-8"], "or a range like 2..16"),
        (["serve", "--pool", "nope=1"], "no template 'nope'"),
        (["serve", "--pool", "base=99999"], "a pool holds at most"),
        (["status", "extra"], "'extra' is not expected here"),
        (["template"], "choose build, import, ls, rm or push"),
        (["template", "build", "nope"], "no recipe for it; choose base or python"),
    ],
)
def test_bad_command(container, args, message):
    done = container.command(*args)
    assert done.returncode == 125
    assert message in done.stderr.decode()


@pytest.mark.parametrize("command", ["run", "serve", "status", "template", "doctor"])
def test_help(container, command):
    assert f"\n  {command} " in container.command("--help").stdout.decode()
    done = container.command(command, "--help")
    assert done.returncode == 0
    assert done.stdout.decode().startswith(f"Usage: cloche {command}")


@pytest.mark.parametrize("runsc", ["/no/such/runsc", "/bin/false", "/bin/true"])
def test_unavailable_tier_is_never_replaced_by_a_weaker_one(container, runsc):
    env = {"CLOCHE_RUNSC": runsc, "CLOCHE_KERNEL": "/no/such/kernel"}
    done = container.command("run", "--", "echo", "ran", env=env)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"the gvisor tier is not available" in done.stderr
    assert container.run("--", "echo", "ran", env=env).stdout == b"ran\n"

    doctor = container.command("doctor", "--json", env=env)
    tiers = {tier["name"]: tier for tier in json.loads(doctor.stdout)["tiers"]}
    assert (doctor.returncode, tiers["container"]["available"]) == (1, True)
    assert "runsc" in tiers["gvisor"]["problem"]
    assert "scripts/install-kernel" in tiers["microvm"]["problem"]


def test_old_runsc_is_refused_with_its_fix(gvisor):
    assert gvisor.run("--", "echo", "ran").stdout == b"ran\n"
    done = gvisor.run("--", "echo", "ran", env={"CLOCHE_RUNSC": OLD_RUNSC})
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"needs release 20261001 or later; scripts/install-gvisor" in done.stderr


@pytest.mark.contract
def test_no_cgroups_means_no_sandbox(cloche):
    hide = ["unshare", "--mount", "sh", "-c", 'umount -l /sys/fs/cgroup && exec "$@"', "-"]
    done = cloche.run("--", "echo", "ran", wrapper=hide)
    assert (done.returncode, done.stdout) == (125, b"")
    assert b"cgroup controller is not mounted" in done.stderr


def test_doctor(gvisor):
    done = gvisor.command("doctor", "--json")
    findings = json.loads(done.stdout)
    assert (done.returncode, findings["ok"], findings["auto"]) == (0, True, default_tier())
    assert findings["templates"] == ["base", "python"]
    assert [(tier["name"], tier["available"], "warning" in tier) for tier in findings["tiers"]] == [
        ("microvm", True, bool(why_no_kvm())),
        ("gvisor", True, False),
        ("container", True, False),
    ]
    assert gvisor.command("doctor").stdout.count(b" works\n") == 3


def test_state_folder_that_others_could_tamper_with(container):
    def attempt(home):
        return container.command("template", "ls", env={"CLOCHE_HOME": home})

    assert attempt("new/state").returncode == 0
    os.symlink("new/state", "link")
    assert b"is a symbolic link" in attempt("link/").stderr
    os.chmod("new/state", 0o777)
    assert b"other users can write" in attempt("new/state").stderr
    os.chown("new/state", 12345, -1)
    assert b"belongs to another user" in attempt("new/state").stderr
