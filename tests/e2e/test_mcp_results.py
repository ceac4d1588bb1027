"""--patch and --out on a real project: kept current by cloche mcp, and true to the sandbox."""

import codecs
import hashlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import HOME, PATIENCE, children_of, output_of, signed, wait_until
from leftovers import only_keeper
from test_mcp import BASE, request

PATCH = Path("changes.patch")
PROJECT = ("--in=repo", f"--patch={PATCH}")
LATE = "NOT yet saved"


def git(*args, folder="repo"):
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    settings = ["-c", "user.name=t", "-c", "user.email=t@example.org"]
    return subprocess.check_output(["git", "-C", folder, *settings, *args], env=env)


def write(files, folder="repo"):
    for name, contents in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(contents)


def commit(files, *init_flags):
    write(files)
    git("init", "--quiet", *init_flags)
    git("add", "--force", ".")
    git("commit", "--quiet", "--message=first")


def tree(folder):
    """Each link's target, and each file's execute bit and bytes."""
    found = {}
    for path in Path(folder).rglob("*"):
        name = path.relative_to(folder)
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file() and name.parts[0] != ".git":
            found[str(name)] = (bool(path.stat().st_mode & 0o100), path.read_bytes())
    return found


def patched(patch=PATCH):
    """The paths that it touches."""
    if not patch.read_bytes():
        return set()
    rows = git("apply", "--numstat", "-z", patch, folder=".").split(b"\0")[:-1]
    return {os.fsdecode(row.split(b"\t", 2)[2]) for row in rows}


def applied():
    shutil.rmtree("applied", ignore_errors=True)
    shutil.copytree("repo", "applied", symlinks=True)
    git("apply", "--allow-empty", "--whitespace=nowarn", PATCH.resolve(), folder="applied")
    return tree("applied")


class Session:
    """A client that can kill its server."""

    def __init__(self, process):
        self.process = process

    def ask(self, line):
        self.process.stdin.write(line.encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())["result"]

    def text(self, tool, fails=False, **arguments):
        result = self.ask(request(1, tool, **arguments))
        assert result.get("isError", False) == fails, result
        return "".join(part.get("text", "") for part in result["content"])

    def call(self, tool, fails=False, **arguments):
        """On a busy host a reply may say that saving is late. Then this waits as a model would."""
        said = latest = self.text(tool, fails, **arguments)
        where = {"sandbox": arguments["sandbox"]} if "sandbox" in arguments else {}
        deadline = time.monotonic() + PATIENCE
        while LATE in latest:
            assert time.monotonic() < deadline
            latest = self.text("run_command", command="true", **where)
            said += latest
        return said

    def sh(self, command, **arguments):
        return self.call("run_command", command=command, **arguments)

    def close(self):
        errors = self.process.communicate(timeout=PATIENCE)[1]
        return self.process.returncode, errors.decode()


@contextmanager
def session(cloche, *flags):
    words = ("mcp", f"--isolation={cloche.isolation}", *flags)
    with cloche.background(*words, stdin=subprocess.PIPE) as process:
        yield Session(process)


@pytest.fixture
def repo():
    commit({"a.py": b"x = 1\n", ".gitignore": b".venv/\nnode_modules\n*.log\n"})


# More files than --max-artifacts, all of which come before a.py in a walk.
INSTALL = """python3 -c "import os
for i in range(10100):
    os.makedirs(f'repo/.venv/{i // 100}', exist_ok=True); open(f'repo/.venv/{i // 100}/{i}', 'w')"
"""


def test_an_edit_beside_a_large_ignored_folder_survives_sigkill(cloche, repo):
    write({f"node_modules/m{number}/index.js": b"js" for number in range(50)})
    with session(cloche, *PROJECT, "--out=out") as mcp:
        said = mcp.sh(INSTALL + "cat repo/node_modules/m7/index.js; rm -r repo/node_modules/m8")
        assert said.startswith("js") and "Git ignores" in said
        assert "repo/.venv" in said and "repo/node_modules" in said
        mcp.call("edit_file", path="repo/a.py", old_text="1", new_text="2")
        mcp.process.kill()
    assert patched() == {"a.py"} and PATCH.read_text().endswith("-x = 1\n+x = 2\n")
    assert tree("out") == {"repo/a.py": (False, b"x = 2\n")}
    wait_until(lambda: not any(HOME.glob("images/.scratch-*")), "the copies to be removed")


def test_a_run_returns_an_edit_beside_a_large_ignored_folder(cloche, repo):
    result = cloche.sh(INSTALL + "echo y >> repo/a.py", *PROJECT)
    assert (output_of(result), result["withheld"], patched()) == ("", [], {"a.py"})


def test_cells_and_background_commands_count_and_a_rollback_undoes_them(cloche, repo):
    def expect(*names):
        assert patched() == set(names)
        assert {*tree("out")} == {f"repo/{name}" for name in names}

    write({"repo/a.py": b"the user's own"}, "out")
    with session(cloche, *PROJECT, "--out=out", "--receipt=receipt") as mcp:
        mcp.call("run_code", code="open('repo/a.py', 'a').write('cell')")
        expect("a.py")
        with PATCH.open() as earlier:
            mcp.call("snapshot")
            script = "sleep 1; mkdir -p repo/d/e; echo late > repo/d/e/late; sleep 600"
            mcp.call("start_command", command=script)
            wait_until(lambda: Path("out/repo/d/e/late").exists(), "a save with no call")
            wait_until(lambda: "+late" in PATCH.read_text(), "its patch")
            assert "late" not in earlier.read(), "it was rewritten in place"
        mcp.sh("mv repo/d repo/moved")
        mcp.sh("echo more > repo/moved/e/more")
        expect("a.py", "moved/e/late", "moved/e/more")

        mcp.call("rollback")
        expect("a.py")
        assert applied()["a.py"] == (False, b"x = 1\ncell")
        mcp.call("rollback", name="start")
        assert (patched(), tree("out")) == (set(), {"repo/a.py": (False, b"the user's own")})
        mcp.call("rollback", name="latest")
        mcp.sh("echo new > repo/new")
        expect("a.py", "new")
        assert mcp.close()[0] == 0
    assert cloche.command("verify", "receipt").returncode == 0
    assert "repo/new" in json.dumps(signed("receipt"))
    assert hashlib.sha256(PATCH.read_bytes()).hexdigest() in json.dumps(signed("receipt"))


ORIGINALS = {
    "crlf": b"a\r\nb\r\n",
    "binary": bytes(range(256)),
    "gone": b"gone\n",
    "script": b"true\n",
    "moved": b"m\n" * 99,
    "to-folder": b"file\n",
    "to-file/inner": b"inner\n",
    "to-link": b"file\n",
    "same": b"same\n",
    ".gitattributes": b"*.txt text eol=lf\n",
}
CHANGES = r"""cd repo; printf 'c\r\n' >> crlf; printf '\0\377' >> binary; rm gone; chmod +x script
    mv moved 'new name'; rm to-folder; mkdir to-folder; printf x > to-folder/inner
    rm -r to-file; : > to-file; ln -sf same to-link; ln -sfn crlf retargeted
    rm from-link; echo file > from-link; mv old-link renamed-link; touch same
    mkdir -p d/e; ln -s ../../same d/e/up; ln -s d/e folder-link; ln -s absent dangling
    for name in 'é 🙂' '-x' 'a"b\c' $'tab\t' $'new\nline' $'\377' ' ' '*' ':(top)'; do
        echo "$name" > "./$name"; done
    seq 1250000 > large; for i in $(seq 450); do echo $i > d/$i; done
"""


@pytest.fixture
def expected():
    """What the changes make of the originals."""
    Path("repo").mkdir()
    for name in "retargeted", "from-link", "old-link":
        Path("repo", name).symlink_to("same")
    commit(ORIGINALS)
    shutil.copytree("repo", "expected/repo", symlinks=True)
    subprocess.run(["bash", "-ec", CHANGES], cwd="expected", check=True)
    return tree("expected/repo")


def test_a_runs_patch_gives_the_sandboxs_tree(cloche, expected):
    result = cloche.sh(CHANGES, *PROJECT)
    assert (output_of(result), result["withheld"]) == ("", [])
    assert applied() == expected


@pytest.mark.contract
def test_a_sessions_patch_gives_the_sandboxs_tree(cloche, expected):
    with session(cloche, BASE, *PROJECT) as mcp:
        mcp.sh("true")
        assert "Withheld" not in mcp.sh(CHANGES)
        assert applied() == expected
        mcp.call("snapshot")
        mcp.sh("rm -r repo/*")
        mcp.call("rollback")
        assert applied() == expected


def test_the_model_is_told_what_is_withheld_in_the_same_reply(cloche, repo):
    with session(cloche, BASE, *PROJECT, "--max-artifacts=12") as mcp:
        said = mcp.call("write_file", path="repo/.github/ci.yml", content="run")
        assert "Withheld from the user: repo/.github. The reason: tools on the host" in said
        assert "Withheld" not in mcp.sh("echo again >> repo/.github/ci.yml")
        assert (
            "does not go to the user, unless their repository already tracked it: repo/x.log"
            in mcp.sh("touch repo/x.log")
        )
        links = {"abs": "/etc", "up": "../x", "git": ".git/config", "sly": "ok/../..", "ok": "."}
        said = mcp.sh("; ".join(f"ln -s {to} repo/{name}" for name, to in links.items()))
        # A slow command's changes are collected in several rounds, each with its own notice.
        named = ", ".join(re.findall(r"Withheld from the user: (.*?)\. ", said)).split(", ")
        assert sorted(named) == ["repo/abs", "repo/git", "repo/sly", "repo/up"]
        assert patched() == {"ok"}

        said = mcp.sh("mkdir repo/0; touch repo/0/{1..20}; echo y >> repo/a.py")
        assert "more than --max-artifacts" in said and "a.py" in patched()
        status, errors = mcp.close()
        assert status == 123 and "--max-artifacts" in errors


def test_rewriting_every_input_crowds_out_no_change(cloche, repo):
    write({f"{number}.txt": b"old\n" if number == 9 else b"other\n" for number in range(30)})
    with session(cloche, BASE, *PROJECT, "--max-artifacts=5") as mcp:
        assert "Withheld" not in mcp.sh("sed -i s/old/new/ repo/*; touch repo/made")
        assert patched() == {"9.txt", "made"}


@pytest.mark.parametrize("index", ["2", "4", "sha256", "split", "worktree"])
def test_tracked_files_count_though_a_rule_ignores_them(cloche, index):
    files = {".gitignore": b"build\n*.log\n", "a.log": b"a\n", "build/x/kept": b"k\n"}
    commit({**files, "build/gone": b"g\n"}, *["--object-format=sha256"] * (index == "sha256"))
    if index == "worktree":
        Path("repo").rename("main")
        git("worktree", "add", "--quiet", "../repo", folder="main")
    elif index != "sha256":
        git("update-index", "--split-index" if index == "split" else f"--index-version={index}")
    write({"build/untracked": b"u\n"})
    script = "cd repo; rm build/gone; echo more | tee -a a.log b.log build/{x/kept,untracked,new}"
    # Cloche cannot read a split index, and then loses nothing.
    expected = {"a.log", "build/x/kept", "build/gone", *["build/untracked"] * (index == "split")}
    cloche.sh(script, *PROJECT)
    assert patched() == expected
    if index == "2":
        with session(cloche, BASE, *PROJECT) as mcp:
            mcp.sh("true")
            mcp.sh(script)
            assert patched() == expected
            mcp.sh("echo '*.log' > repo/.gitignore")
            assert patched() == {*expected, ".gitignore", "build/new", "build/untracked"}


def test_listing_tools_overwrites_nothing_and_an_earlier_patch_is_moved_aside(cloche, repo):
    earlier = {str(PATCH): b"p", "changes@old.patch": b"n", "receipt": b"r", "out/file": b"o"}
    write(earlier, ".")
    flags = (BASE, *PROJECT, "--out=out", "--receipt=receipt")
    before = tree("."), PATCH.stat().st_mtime_ns
    with session(cloche, *flags) as mcp:
        assert mcp.ask('{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}')["tools"]
        assert mcp.close()[0] == 0
    assert (tree("."), PATCH.stat().st_mtime_ns) == before

    with session(cloche, *flags) as mcp:
        assert "now named changes.patch.1" in mcp.call("read_file", path="repo/a.py")
        mcp.process.kill()
    assert PATCH.read_bytes() == b""
    for name in "changes@old.patch", "receipt":
        assert not Path(name).exists()
    for name in str(PATCH), "changes@old.patch", "receipt":
        assert Path(f"{name}.1").read_bytes() == earlier[name]


def test_a_patch_that_cannot_be_kept_current_loses_its_name(cloche, repo):
    with session(cloche, BASE, *PROJECT) as mcp:
        mcp.sh("echo y >> repo/a.py")
        said = mcp.sh("touch 'repo/git~1'")  # git refuses this name, which is .git's on Windows
        assert "could NOT be saved" in said and "git~1" in said
        assert (PATCH.exists(), patched(Path("changes.patch.stale"))) == (False, {"a.py"})
        assert "Saving works again" in mcp.sh("mv 'repo/git~1' repo/fine")
        assert (patched(), Path("changes.patch.stale").exists()) == ({"a.py", "fine"}, False)


def test_a_reply_says_when_its_change_is_not_saved_yet(cloche, repo):
    with session(cloche, BASE, *PROJECT, "--private=repo") as mcp:
        mcp.sh("true")
        deputy = children_of(mcp.process.pid)[0]
        os.kill(deputy, signal.SIGSTOP)
        try:
            said = mcp.text("write_file", path="repo/new", content="x")
        finally:
            os.kill(deputy, signal.SIGCONT)
        assert LATE in said
        assert "has caught up.]" in mcp.sh("true") and patched() == {"new"}
    assert b"private" in os.getxattr(PATCH, "user.cloche.labels")


@pytest.mark.tiers("container", "gvisor")
def test_writes_through_a_memory_mapping_count(cloche, repo):
    """On gVisor they change none of a file's times."""
    with session(cloche, *PROJECT) as mcp:
        mcp.sh("echo new | tee repo/closed repo/open repo/users; sleep 0.2")
        code = """import mmap
def write(name):
    with open(f"repo/{name}", "r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    mapping[:1] = b"M"
    return mapping
write("a.py").close(); write("closed").close(); kept = write("open")"""
        mcp.call("run_code", code=code)
        assert "+M = 1\n" in PATCH.read_text() and applied()["closed"][1] == b"Mew\n"
        mcp.call("run_code", code="kept[:1] = b'L'")
        lasting = """import mmap, time
file = open("repo/users", "r+b"); mapping = mmap.mmap(file.fileno(), 0); mapping[:1] = b"U"
time.sleep(600)"""
        mcp.sh(f"python3 -c '{lasting}' & until grep -q U repo/users; do sleep 0.05; done")
    found = [applied()[name][1] for name in ("a.py", "open", "users")]
    assert found == [b"M = 1\n", b"Lew\n", b"Uew\n"]


def test_each_named_sandbox_has_results_of_its_own(cloche, repo):
    with session(cloche, BASE, *PROJECT, "--out=out") as mcp:
        mcp.sh("echo default > repo/one")
        write({"a.py": b"the user's later edit\n"})
        assert mcp.sh("cat repo/a.py; echo named > repo/two", sandbox="Chat").startswith("x = 1\n")
        mcp.sh("echo pdf > /tmp/r.pdf", sandbox="chat")
        assert "out/@chat/r.pdf" in mcp.call("export_file", path="/tmp/r.pdf", sandbox="chat")
        mcp.call("close_sandbox", sandbox="chat")
        mcp.sh("true", sandbox="chat")
    assert (patched(), patched(Path("changes@chat.patch"))) == ({"one"}, set())
    assert patched(Path("changes@chat.patch.1")) == {"two"}
    assert {*tree("out")} == {"repo/one", "@chat/repo/two", "@chat/r.pdf"}


def test_a_sandbox_that_dies_is_replaced_with_its_work(container, repo):
    with session(container, BASE, *PROJECT) as mcp:
        mcp.sh("cd repo; rm a.py; mkdir d; echo new > d/new; chmod +x d/new; ln -s d/new link")
        before = PATCH.read_bytes()
        os.kill(children_of(only_keeper())[0], signal.SIGKILL)
        assert "which are put back" in mcp.call("run_command", fails=True, command="true")
        assert mcp.sh("cd repo; ls; cat link").startswith("d\nlink\nnew\n")
        assert PATCH.read_bytes() == before


PATHS = [
    *(
        "/".join(parts)
        for parts in itertools.product(["a", "b", "a/b", "b/a/b"], ["x", "x.o", "c"])
    ),
    *["x", "x.o", "X.O", "c/x", "ab", ".h", "#x", "!x", "x ", "x\\", "[x", "]", "-", "é", "*", "7"],
]
RULES = [
    *[
        "x",
        "/x",
        "x/",
        "a",
        "a/",
        "/a/",
        "a/x",
        "a/b",
        "b/",
        "c",
        "c/",
        "*",
        "/*",
        "*/",
        "*/*",
        "?",
    ],
    *["*.o", "*.O", "x*", "a*", ".*", "??", "a/*", "a/*/x", "*/x", "a/*/", "*/b/", "a?x", "a*x"],
    *[
        "**",
        "**/",
        "/**",
        "**/x",
        "**/b/x",
        "a/**",
        "a/**/",
        "a/**/x",
        "**/b/**",
        "**/**/x",
        "**.o",
    ],
    *["***/x", "b/**/b/*.o", "a/**x", "/**/c", "a/**/**", "**/*", "**/*/", "a/**/*"],
    *["[ax]", "[!a]", "[^a]", "[a-c]", "[c-a]", "[]]", "[!]]", "[a-]", "[x", "\\[x", "[\\]]", "[]"],
    *["[[:digit:]]", "[[:upper:]].*", "[[:nope:]]", "a[/]x", "[x/]", "a\\/x", "[[.x.]]", "[[=x=]]"],
    *["#x", "\\#x", "\\!x", "x ", "x\\ ", "x\\  ", " x", "x\t", "x\\", "x\\\\", "x\\\\ ", "\\*"],
    *["é", "\\x", "", "/", "//", "a//x", "//x", "a//", "./x", "!", "a/../x"],
]


def test_ignore_rules_act_as_gits_do(container, seed):
    draw = random.Random(seed)
    cases = [[rule] for rule in RULES]
    cases += [[draw.choice(["", "!"]) + rule for rule in draw.sample(RULES, 5)] for _ in range(60)]
    files = {}
    for number, rules in enumerate(cases):
        end, mark = draw.choice(["\n", "\r\n"]), draw.choice([b"", codecs.BOM_UTF8])
        files[f"{number}/.gitignore"] = mark + (end.join(rules) + draw.choice(["", end])).encode()
        if len(rules) > 1 and number % 2:
            files[f"{number}/a/.gitignore"] = (
                f"!{draw.choice(RULES)}\n{draw.choice(RULES)}".encode()
            )
    commit(files)
    write({".git/info/exclude": b"/1/ab\r\n"})
    script = f"""import os
for number in range({len(cases)}):
    for path in {PATHS}:
        path = f"repo/{{number}}/{{path}}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, "w")
"""
    assert output_of(container.python(script, *PROJECT)) == ""
    subprocess.run(["python3", "-c", script], check=True)
    listed = git("ls-files", "-z", "--others", "--exclude-standard").decode().split("\0")[:-1]
    assert len(PATHS) < len(listed) < len(PATHS) * (len(cases) - 10)
    wrong = {}
    for path in patched() ^ set(listed):
        wrong.setdefault(repr(cases[int(path.split("/")[0])]), []).append(path)
    assert wrong == {}
