"""What a Dockerfile means: stages, variables, triggers, CMD, and a working folder to work in."""

import tarfile
from pathlib import Path

import pytest
from e2b import Sandbox
from harness import wait_until
from images import ARCHITECTURE, bring, busybox, entry, fail, folder, hard_link, layout
from test_build import build, sh, words, write
from test_mcp_tools import answers


@pytest.fixture
def tiny(own):
    bring(own, layout("tiny", busybox(), Env=["PATH=/bin", "VERSION=image"]))
    return own


def test_only_the_stages_that_the_target_needs_are_built(tiny):
    layout("tools", [entry("tool", b"from an image\n")])
    dockerfile = f"""ARG KIND=small
        FROM --platform=linux/s390x nowhere.invalid/image AS far
        FROM --platform=linux/{ARCHITECTURE} tiny AS Small
        ARG TARGETARCH
        ENV KEPT=kept
        RUN echo "$TARGETARCH" > /made
        FROM $KIND AS middle
        ENV SEEN=$TARGETARCH
        FROM tiny
        COPY --from=middle /made /by-name
        COPY --from=1 /made /by-number
        COPY --from=oci:tools /tool /
        COPY --from=tiny /bin/sh /from-template
        ENV SEEN=${{TARGETARCH:-none}}
    """
    log = build(tiny, dockerfile)
    assert log.count("RUN echo") == 1
    script = 'cat /by-name /by-number /tool; ls /from-template /made 2>&-; echo "$SEEN $KEPT"'
    assert sh(tiny, script).splitlines() == [
        *(ARCHITECTURE, ARCHITECTURE, "from an image", "/from-template", "none "),
    ]
    assert "COPY" not in build(tiny, dockerfile, "--target=middle")
    assert sh(tiny, 'cat /made; echo "$SEEN $KEPT"') == f"{ARCHITECTURE}\n{ARCHITECTURE} kept\n"
    for flag, expected in [
        ("--build-arg=KIND=far", "Dockerfile: line 2: --platform cannot be built here"),
        ("--target=other", "the stages are far, small, middle"),
        ("--platform=linux/s390x", f"this host is linux/{ARCHITECTURE}"),
    ]:
        target = ["--target=middle"] if "KIND" in flag else []
        assert expected in fail(tiny, *words(tiny, dockerfile, flag, *target))
    broken = "FROM tiny AS a\nENV A=${B:?no B}\nFROM tiny\nCOPY --from=a / /"
    assert fail(tiny, *words(tiny, broken)).endswith("'app': line 2: ENV A=${B:?no B}: B: no B")


def test_all_faults_are_told_before_anything_runs(tiny):
    mistakes = "".join(f"COPY --flag{number} a b\n" for number in range(60))
    done = tiny.command(*words(tiny, f"FROM tiny\nRUN echo ran\n{mistakes}RUN cat <<EOF\n"))
    assert (done.returncode, done.stderr.decode().splitlines()) == (
        125,
        [
            *(
                f"cloche: context/Dockerfile: line {number + 3}: COPY has no flag --flag{number}"
                for number in range(60)
            ),
            "cloche: context/Dockerfile: line 63: the here-document has no line that is just 'EOF' "
            "to end it",
            "cloche: context/Dockerfile has 61 faults",
        ],
    )


def test_variables_shells_and_metadata(tiny):
    dockerfile = """FROM tiny
MAINTAINER Someone's name
LABEL a=b "c d"=e
EXPOSE 80/udp 443
STOPSIGNAL SIGINT
HEALTHCHECK --interval=5m CMD exit 1
VOLUME ["/data", "/bin/sh", "/sys/fs/cgroup"]
ENTRYPOINT ["false"]
ENV OWN=env GONE=1
ARG OWN=arg VERSION=1.2.3 MAJOR=${VERSION%%.*} NEEDED=${NEEDED:?}
ENV --unset GONE
SHELL ["/bin/sh", "-ec", "echo shell > /seen; eval \\"$0\\""]
RUN <<EOF
echo "$OWN $VERSION $MAJOR $NEEDED ${GONE-gone} $http_proxy" >> /seen
EOF
""".replace("\n", "\r\n")
    log = build(tiny, dockerfile, "--build-arg=NEEDED=given", "--build-arg=HTTP_PROXY=proxy")
    assert ("OWN keeps the value" in log, "not used" in log) == (True, False)
    script = 'cat /seen; echo "$VERSION|$MAJOR|$http_proxy"; stat -c %U /data'
    assert sh(tiny, script) == "shell\nenv 1.2.3 1 given gone proxy\nimage||\nuser\n"


def test_triggers_and_the_shell_come_from_an_image_a_template_or_a_stage(tiny):
    write({"note": "copied\n"})
    shell = ["/bin/sh", "-c", 'echo "shell: $0" >> /log']
    triggers = ["COPY note /", "RUN one"]
    bring(tiny, layout("parent", busybox(), Env=["PATH=/bin"], Shell=shell, OnBuild=triggers))
    dockerfile = """FROM parent AS first
        ONBUILD RUN two
        FROM first
        ONBUILD COPY --from=extra /bin/sh /extra
        ONBUILD RUN three
    """
    build(tiny, dockerfile)
    assert sh(tiny, "cat /note /log") == "copied\nshell: one\nshell: two\n"
    build(tiny, "FROM tiny AS extra\nFROM app")
    assert sh(tiny, "cat /log; ls /extra") == "shell: one\nshell: two\nshell: three\n/extra\n"
    assert "ONBUILD" not in build(tiny, "FROM app")
    assert "ONBUILD" not in build(tiny, "FROM --reset=onbuild oci:parent")

    # An image cannot help itself to the host's files, though the Dockerfile can name them.
    layout("greedy", busybox(), OnBuild=["COPY --from=oci:tiny /bin/sh /taken"])
    assert "a trigger can read only" in fail(tiny, *words(tiny, "FROM oci:greedy"))
    build(tiny, "FROM tiny\nCOPY --from=oci:tiny /bin/sh /taken")


@pytest.mark.contract
def test_cmd_becomes_the_warm_up(cloche, at_home):
    cloche = at_home(cloche)
    serve = 'sleep 1; echo "$0" > /tmp/page; httpd -f -p 8000 -h /tmp'
    config = {"Env": ["PATH=/bin"], "Entrypoint": ["sh", "-c", serve], "Cmd": ["it's up"]}
    bring(cloche, layout("app", busybox(), **config), "--warm-up-cmd")
    assert sh(cloche, "wget -qO- 127.0.0.1:8000/page") == "it's up\n"


def test_cmd_is_awaited_and_its_failure_is_the_builds(tiny):
    late = "CMD echo old > /tmp/state; sleep 0.5; echo ready > /tmp/state; sleep 600"
    check = 'read state < /tmp/state && [ "$state" = ready ]'
    for extra, flags in [(f"HEALTHCHECK CMD {check}", []), ("", [f"--warm-up={check}"])]:
        build(tiny, f"FROM tiny\n{late}\n{extra}", "--warm-up-cmd", *flags)
        assert sh(tiny, "cat /tmp/state") == "ready\n"
    for text, expected in [
        ("FROM tiny\nCMD echo why; exit 4", "failed with status 4: why"),
        ("FROM tiny", "needs a CMD or an ENTRYPOINT"),
        ('FROM tiny AS a\nCMD ["exit 5"]\nFROM a\nENTRYPOINT ["sh", "-c"]', "status 2"),
    ]:
        assert expected in fail(tiny, *words(tiny, text, "--warm-up-cmd"))


@pytest.mark.contract
def test_the_user_can_work_in_the_workdir_and_nowhere_new(cloche, at_home):
    cloche = at_home(cloche)
    files = [
        entry("app/src/main", b"old\n", mode=0o644, mtime=1000),
        hard_link("app/twin", "app/src/main"),
        entry("app/secret", b"key", mode=0o600),
        folder("app/closed", mode=0o700),
        entry("app/closed/inner"),
        entry("app/setuid", mode=0o4755),
        entry("app/theirs", uid=7),
        entry("app/link", type=tarfile.SYMTYPE, linkname="/bin/busybox"),
    ]
    bring(cloche, layout("app", [*busybox(), *files], Env=["PATH=/bin"], WorkingDir="/app"))
    script = """stat -c %h:%Y twin; echo new >> src/main && mkdir made && rm twin && cat src/main
        stat -c %u:%a secret closed setuid theirs /bin/busybox
        { cat secret || touch /outside || touch /bin/x; } 2>&- || echo denied"""
    expected = "2:1000\nold\nnew\n0:600\n0:700\n0:4755\n7:755\n0:755\ndenied\n"
    assert sh(cloche, script) == expected
    Path("data").mkdir()
    assert sh(cloche, script, "--mount=data:/data") == expected
    flood = ("busybox", "dd", "if=/dev/zero", "of=big", "bs=1M", "count=4")
    assert cloche.json("--template=app", "--disk=2M", "--", *flood)["limits_reached"] == ["disk"]


def test_a_user_line_or_a_system_folder_keeps_the_owners(tiny):
    write({"file": ""})
    script = "stat -c %u . file; touch new 2>&- && echo wrote; true"
    for lines, expected in [
        ("WORKDIR /app\nCOPY file .", "1000\n1000\nwrote\n"),
        ("WORKDIR /app\nCOPY file .\nUSER user", "0\n0\n"),
        ("USER 7\nWORKDIR /app\nCOPY file .", "7\n0\nwrote\n"),
        ("WORKDIR /bin\nCOPY file .", "0\n0\n"),
    ]:
        log = build(tiny, f"FROM tiny\n{lines}")
        assert (sh(tiny, script), "USER root" in log) == (expected, "/bin" in lines)


def test_the_last_copies_are_stored_once(tiny):
    write({"blob": "x" * 1000})
    build(tiny, "FROM tiny\nCOPY blob /app/sub/\nWORKDIR /app\nCOPY blob second")
    copies = [path for path in Path("home").rglob("*") if path.name in ("blob", "second")]
    assert (len(copies), sh(tiny, "stat -c %U sub/blob second")) == (2, "user\nuser\n")
    seen = build(tiny, "FROM tiny\nWORKDIR /app\nCOPY blob .\nRUN stat -c owner=%u blob")
    assert "owner=0\n" in seen


def test_a_session_works_in_the_workdir_and_keeps_its_work(saving_service):
    cloche = saving_service.cloche
    write({"main.py": "old\n"})
    steps = "WORKDIR /app\nCOPY main.py .\nRUN git init -q && git add ."
    build(cloche, f"FROM base\n{steps}", "--memory=512M")
    try:
        greeting = answers(cloche, "--template=app", lines=['{"id": 1, "method": "initialize"}'])
        assert "commands start in /app" in greeting[1]["instructions"]
        sandbox = Sandbox.create("app")
        sandbox.commands.run("echo new >> main.py && git add . && mkdir made")
        sandbox.files.write("/app/made/file", "written\n")
        sandbox.pause()
        sandbox.connect()
        done = sandbox.commands.run("cat main.py made/file; git status --short", user="root")
        assert done.stdout == "old\nnew\nwritten\nA  main.py\n?? made/\n"
        sandbox.kill()
    finally:
        wait_until(lambda: cloche.command("template", "rm", "app").returncode == 0, "its removal")
