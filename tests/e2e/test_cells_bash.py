"""Bash cells, through the Python SDK."""

import pytest
from e2b import TimeoutException
from e2b_code_interpreter import Sandbox

SET_UP = """x=1; declare -A map=([key]='a b'); export E=2; unset LANG
f() { echo f; }; alias a='echo a'; shopt -s nullglob; set -o pipefail; umask 027; cd /etc"""
SHOW = "echo $x ${map[key]} $(printenv E) ${LANG-none} $(f) $(a) $(umask) $PWD nothing*; false | :"
SHOWN = (1, "1 a b 2 none f a 0027 /etc\n", "")

# The code, its status, what it prints, and part of what it says on standard error.
ENDINGS = [
    ("set -e; false; echo no", 1, "", ""),
    ("g() { local x=9; false; }; set -e; g; echo no", 1, "", ""),
    ("echo a; exit 3; echo no", 3, "a\n", ""),
    ("exit", 0, "", ""),
    ("set -u\necho $nothing\necho no", 1, "", "line 2: nothing: unbound variable"),
    ("echo ${nothing:?is needed}; echo no", 1, "", "nothing: is needed"),
    ("x=2; exec sh -c 'echo other; exit 4'", 4, "other\n", "from before this one"),
    ("x=2; trap 'echo bye' EXIT; exit 5", 5, "bye\n", "from before this one"),
    ("x=2; kill -KILL $$", 137, "", "from before this one"),
    ("kill 0; sleep 600", 143, "", ""),
    ("echo a\nif then", 2, "a\n", "line 2: syntax error"),
    ("echo 'a", 2, "", "unexpected EOF"),
    ("\nnonsense", 127, "", "line 2: nonsense: command not found"),
    ("trap 'echo once' ERR; false; trap - ERR", 0, "once\n", ""),
    ("read -r line || cat", 0, "", ""),
    ("exec >/dev/null 2>&1; echo no", 0, "", ""),
    ("break", 0, "", ""),
    ("echo a\r\necho b\r\n", 0, "a\nb\n", ""),
    ("read() { :; }; printf() { :; }", 0, "", ""),
]


@pytest.fixture
def run(service):
    sandbox = Sandbox.create(**service.patient)

    def run(code, **options):
        done = sandbox.run_code(code, "bash", **options)
        assert not done.error or done.error.name == "ExitStatus", done.error
        status = int(done.error.value) if done.error else 0
        return status, "".join(done.logs.stdout), "".join(done.logs.stderr)

    run(SET_UP)
    return run


@pytest.mark.tiers("container", "gvisor")  # the shell opens files through /proc
def test_however_a_cell_ends_the_next_has_the_state(run):
    for code, *expected, said in ENDINGS:
        *got, stderr = run(code)
        assert (got, said in stderr, bool(stderr)) == (expected, True, bool(said)), (code, stderr)
        assert run(SHOW) == SHOWN, code

    assert run("y=2; echo $E; exit 1", envs={"E": "it's own"}) == (1, "it's own\n", "")
    assert run("echo $y $E") == (0, "2 2\n", "")


def test_options_descriptors_jobs_and_interrupts(run):
    run("set -ex; exec 3>/tmp/kept; sleep 600 & job=$!")
    assert run("echo a >&3; false; echo no") == (1, "", "++ echo a\n++ false\n")
    assert run("false; cat /tmp/kept") == (0, "a\n", "")
    run("(sleep 0.1; exit 6) &")
    assert run("wait $!") == (6, "", "")

    for loop in "while :; do :; done", "h() { local x=9; while :; do sleep 600; done; }; h":
        with pytest.raises(TimeoutException):
            run(f"{loop}; x=no", timeout=0.3)
        assert run(SHOW) == SHOWN
    assert run("kill $job") == (0, "", "")
