"""RUN's mounts, here-documents and network."""

import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE
from images import bring, busybox, entry, fail, layout, succeed
from test_build import build, sh, tiny, words, write

__all__ = ["tiny"]

CACHE = "--mount=type=cache,target=/cache"


def printed(log):
    """What the steps wrote."""
    return [line for line in log.splitlines() if not line.startswith("cloche:")]


@pytest.mark.contract
def test_mounts_are_seen_by_their_step_and_leave_nothing(cloche, at_home):
    cloche = at_home(cloche)
    image = [entry("tmp/own"), entry("etc/covered", b"image\n")]
    variables = ["PATH=/bin", "XDG_CACHE_HOME=/tmp/.cache"]  # as in `base`
    bring(cloche, layout("tiny", [*busybox(), *image], Env=variables))
    write({"input": "context\n", "hidden": "", ".dockerignore": "hidden\n.*\nDockerfile"})
    dockerfile = """FROM tiny
        WORKDIR /app
        RUN --mount=type=cache,target=src/deep/cache,uid=7,mode=0700 --mount=target=src \\
            --mount=source=input,target=/etc/covered \\
            --mount=from=tiny,source=/etc,target=/made/for/it,rw \\
            --mount=type=tmpfs,target=/tmp,size=1m \\
            --mount=type=cache,target=/top/.cache/pip <<EOF
#!/bin/sh -e
ls src; cat /etc/covered /made/for/it/covered; stat -c %u:%a src/deep/cache
touch src/new 2>&- || echo read-only
echo changed > /made/for/it/covered
busybox dd if=/dev/zero of=/tmp/large bs=1M count=2 2>/dev/null || echo full
ls /tmp; mkdir $XDG_CACHE_HOME/pip/d; echo kept > /top/.cache/pip/d/f; touch /top/beside
EOF
        RUN --mount=type=cache,id=/top/.cache/pip,target=/again,ro \\
            cat /again/d/f; touch /again/g 2>&- || echo read-only
    """
    log = build(cloche, dockerfile, "--memory=512M", "--cpus=1")
    assert printed(log) == [
        *("deep", "input", "context", "image", "7:700", "read-only", "full", "large"),
        *("kept", "read-only"),
    ]
    script = "busybox find /app /top /tmp/* /made /again /.cloche-m* 2>&-; cat /etc/covered"
    assert sh(cloche, script).split() == ["/app", "/top", "/top/beside", "/tmp/own", "image"]


def test_cache_mount_lasts_until_it_is_freed(tiny):
    def count(number, *flags, mount=CACHE, end="true"):
        step = f"RUN {mount} ls /cache; rm -f /cache/0; touch /cache/{number}; {end}"
        return printed(tiny.command(*words(tiny, f"FROM tiny\n{step}", *flags)).stderr.decode())

    assert count(0) == []
    assert count(1, end="false") == ["0"]
    assert count(2) == ["1"]
    assert count(3, mount=f"{CACHE},id=another") == []
    assert count(3) == []  # the step is in the cache, whatever the id
    assert count(5, mount=f"{CACHE},from=tiny,source=/home") == ["user"]
    assert count(6, "--force") == []
    assert count(7) == ["6"]
    succeed(tiny, "gc")
    assert (list(Path("home/steps").iterdir()), count(8)) == ([], [])


def test_cache_mount_is_bounded(tiny):
    def fill(name):
        step = f"RUN {CACHE} ls /cache; busybox head -c 5000000 /dev/urandom > /cache/{name}"
        return build(tiny, f"FROM tiny\n{step}", "--max-size=8M")

    assert "is emptied" not in fill("a")
    assert "the cache /cache has grown past --max-size, and is emptied" in fill("b")
    assert printed(fill("c")) == []


def test_step_cannot_turn_its_cache_into_a_link_to_the_host(tiny, tmp_path):
    (tmp_path / "private").mkdir()
    (tmp_path / "private/key").touch()
    swap = f"for c in /.cloche-mounts/caches/*; do rm -r $c; busybox ln -s {tmp_path}/private $c"
    build(tiny, f"FROM tiny\nRUN {CACHE} {swap}; done")
    assert printed(build(tiny, f"FROM tiny\nRUN {CACHE} ls /cache; echo end")) == ["end"]
    assert (tmp_path / "private/key").stat().st_nlink == 1


def test_only_a_locked_cache_makes_another_build_wait(tiny):
    def start(name, sharing, command):
        Path(name).write_text(f"FROM tiny\nRUN {CACHE},sharing={sharing} {command}")
        flags = [f"--file={name}", f"--isolation={tiny.isolation}"]
        return tiny.background("template", "build", *flags, name)

    with start("first", "locked", "echo holding; sleep 600") as first:
        assert b"holding\n" in first.stderr
        with start("second", "shared", "touch /cache/left") as second:
            assert second.wait(PATIENCE) == 0
        with start("third", "locked", "ls /cache") as third:
            assert any(b"waiting for the cache /cache" in line for line in third.stderr)
            first.terminate()
            assert b"left\n" in third.stderr
            assert third.wait(PATIENCE) == 0


def test_step_runs_again_when_what_it_binds_changes(tiny):
    dockerfile = "FROM tiny\nRUN --mount=source=bound,target=/in cat /in/f"
    write({"bound/f": "one\n"})
    assert printed(build(tiny, dockerfile)) == ["one"]
    write({"elsewhere": ""})
    assert printed(build(tiny, dockerfile)) == []
    write({"bound/f": "two\n"})
    assert printed(build(tiny, dockerfile)) == ["two"]


def test_secret_mount_holds_a_placeholder_and_network_none_reaches_nothing(own, world):
    value = "a-value-that-no-step-may-see"
    bundle = entry("etc/ssl/certs/ca-certificates.crt")
    bring(own, layout("tiny", [*busybox(), bundle], Env=["PATH=/bin"]))
    ask = "wget -qO- http://api.test/ --header"
    dockerfile = f"""FROM tiny
        RUN --mount=type=secret,id=api-key,required --mount=type=secret,id=API_KEY,env=OTHER \\
            --mount=type=secret,id=API_KEY,target=/etc/key,uid=5,gid=6,mode=0440 \\
            --mount=type=secret,id=absent {CACHE} \\
            {ask} "Authorization: $(cat /run/secrets/api-key)"; {ask} "Authorization: $OTHER"; \\
            stat -c '%n %u:%g %a' /run/secrets/* /etc/key; busybox cp /etc/key /cache/
        RUN --network=none {ask} "Authorization: none" 2>&- || ls /run /etc/key 2>&- || echo gone
    """
    flags = ["--allow=api.test", "--secret=API_KEY@http://api.test"]
    log = succeed(world.host(own), *words(own, dockerfile, *flags), env={"API_KEY": value})
    assert printed(log) == [
        *("hello", "hello", "/run/secrets/api-key 0:0 400", "/etc/key 5:6 440", "gone")
    ]
    assert "add --secret ABSENT@HOST" in log
    assert [request.headers["Authorization"] for request in world.requests] == [value] * 2
    traces = ["grep", "-rlF", "-e", value, "-e", "cloche-placeholder-", "home/steps", "home/layers"]
    found = subprocess.run(traces, capture_output=True)
    assert (found.returncode, found.stdout) == (1, b"")


def test_each_failure_to_mount_names_its_cause(tiny):
    write({"f": ""})
    for mount, expected in [
        ("type=secret,id=npm,required", "no secret 'npm'; to give it one, put the value in $NPM"),
        ("source=absent,target=/in", "'/absent' is not in the build's context"),
        ("source=f,target=/bin", "the image has a folder there, and the mount is a file"),
        ("type=tmpfs,target=/proc/x", "nothing can be mounted on /proc/x"),
        ("type=cache,target=/c,source=/etc", "a cache mount's source needs a from"),
        ("type=cache,target=/c,uid=70000", "at most 65534"),
    ]:
        assert expected in fail(tiny, *words(tiny, f"FROM tiny\nRUN --mount={mount} true"))
