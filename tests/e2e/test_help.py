"""The help, the parser and the docs agree about options. No test here starts a sandbox."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

import pytest
from harness import BUILD, ROOT

pytestmark = pytest.mark.quick

CLOCHE = BUILD / "cloche"
OPTION = r"(?<![\w-])--[a-z][a-z0-9-]*"
EVERY_COMMAND_TAKES = {"--help"}

# Options that the docs name on their own, and that belong to other programs.
FOREIGN = {
    "Dockerfile instructions": "--checksum --chmod --chown --device --exclude --from "
    "--keep-git-dir --link --network --parents --reset --security --unpack --unset",
    "Docker and Podman": "--cap-add --cgroupns --pids-limit --security-opt --stop-timeout --volume",
    "Harbor": "--ek",
    "pytest": "--tier",
    "runsc": "--systrap-disable-fast-path",
    "scripts/": "--microvm --no-image --only --quick --update",
    "sudo": "--preserve-env",
}

# A value that the parser accepts, by the option or else by the name that the help gives its value.
VALUES = {
    "--ceiling": "policy.json",
    "--code": "script.py",
    "--domain": "cloche.example.com",
    "--labels": "untrusted",
    "--on-stop": "keep",
    "--policy": "policy.json",
    "--ports": "public",
    "--platform": "linux/amd64",
    "HOST": "example.com",
    "HOST:GUEST": ".:/data",
    "HOST[:PORT]": "example.com:443",
    "K=V": "A=b",
    "N": "1",
    "NAME=ADDR": "db.example.com=192.0.2.1",
    "PATH": "script.py",
    "SIZE": "1G",
    "TIER": "auto",
    "TIME": "1m",
    "VAR@HOST": "TOKEN@example.com",
}


def cloche(*words):
    env = {**os.environ, "CLOCHE_HOME": "/no/such/folder"}
    return subprocess.run([CLOCHE, *words], capture_output=True, text=True, env=env, check=False)


@cache
def help_of(command):
    done = cloche(*command.split(), "--help")
    assert (done.returncode, done.stderr) == (0, ""), command
    return done.stdout


def names_in(text):
    return re.findall(r"^  ([a-z]+)  +[A-Z]", text, re.MULTILINE)


def subcommands_of(command):
    return [f"{command} {name}" for name in names_in(help_of(command))]


@cache
def commands():
    """Each command and subcommand, with the options that its help lists and their values' names."""
    names = names_in(help_of(""))
    names += [subcommand for name in names for subcommand in subcommands_of(name)]
    return {
        name: dict(re.findall(r"^  (--[a-z-]+) (\S*)", help_of(name), re.MULTILINE))
        for name in names
    }


def every_option():
    return {option for options in commands().values() for option in options}


def pages():
    return {page.name: page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def code_in(page):
    """Returns a page's code spans, and the lines of its code blocks."""
    fence = re.compile(r"^ *```.*?^ *```", re.MULTILINE | re.DOTALL)
    indented = re.compile(r"(?<=\n\n)(?: {4}.*\n)+")
    prose = fence.sub("", page)
    blocks = fence.findall(page) + indented.findall(prose)
    spans = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]
    return spans, "\n".join(blocks).replace("\\\n", " ").splitlines()


def options_of(command):
    """In prose, `cloche key --approver` may stand for the subcommand that has the option."""
    family = [name for name in commands() if f"{name} ".startswith(f"{command} ")]
    return {option for name in family for option in commands()[name]} | EVERY_COMMAND_TAKES


def wrong_uses(line):
    """Lists each option that the line gives to a Cloche command which does not have it."""
    wrong = []
    for match in re.finditer(r"(?<![\w.-])cloche +(?=([a-z].*))", line):
        words = re.sub(r"""'[^']*'|"[^"]*"|\$\([^)]*\)""", "TEXT", match[1])
        words = re.split(r" -- |[|;&#)`]", words)[0]
        command = " ".join(words.split()[:2])
        command = command if command in commands() else words.split()[0]
        if command in commands():
            unknown = [o for o in re.findall(OPTION, words) if o not in options_of(command)]
            wrong += [f"cloche {command} {option}" for option in unknown]
    return wrong


def faults_in(page):
    foreign = {option for text in FOREIGN.values() for option in text.split()}
    known = every_option() | EVERY_COMMAND_TAKES | {"--version"} | foreign
    spans, lines = code_in(page)
    # A span such as `serve --pool` names a command without the program.
    short = [f"cloche {span}" for span in spans if span.partition(" ")[0] in commands()]
    faults = [fault for text in spans + lines + short for fault in wrong_uses(text)]
    bare = [match[0] for span in spans if (match := re.match(OPTION, span))]
    return faults + [option for option in bare if option not in known]


def test_each_help_has_its_parts_and_fits_a_terminal():
    assert {"run", "doctor", "key create", "policy learn", "template push"} <= set(commands())
    for command in commands():
        text = help_of(command)
        assert text.startswith(f"Usage: cloche {command}"), command
        assert f"cloche {command}" in text.partition("\nExample:\n")[2], command
    for command in ["", *commands()]:
        assert [line for line in help_of(command).splitlines() if len(line) > 80] == []
    assert cloche("help", "key", "create").stdout == help_of("key create")


def test_the_parser_accepts_each_listed_option():
    """The parser reads options in order, so it reaches --help only if it accepts all the others."""
    Path("policy.json").write_text('{"version": 1}')
    Path("script.py").touch()
    for command, options in commands().items():
        words = command.split()
        for option, value in options.items():
            words += [option, VALUES.get(option, VALUES.get(value, "word"))] if value else [option]
        done = cloche(*words, "--help")
        assert (done.stderr, done.stdout) == ("", help_of(command)), words


def test_the_parser_refuses_the_unlisted_options_of_related_commands():
    """These commands share tables of options, so they are the ones that could go wrong."""
    related = [(name, subcommands_of(name.split()[0])) for name in commands() if " " in name]
    related += [("mcp", ["run"]), ("template build", ["task create"]), ("deny", ["approve"])]
    for command, others in related:
        for option in {o for other in others for o in commands()[other]} - set(commands()[command]):
            done = cloche(*command.split(), option, "--help")
            assert (done.returncode, done.stdout) == (125, ""), (command, option)
            assert f" {option}; see 'cloche {command} --help'" in done.stderr


def test_an_option_may_come_before_its_subcommand():
    assert cloche("secret", "--owner", "rm", "ls", "--help").stdout == help_of("secret ls")
    assert "'cloche secret rm' does not take --json" in cloche("secret", "--json", "rm", "A").stderr


def test_the_help_names_only_real_options():
    for command in ["", *commands()]:
        text, _, example = help_of(command).partition("\nExample:\n")
        quoted = re.findall(r"'(cloche [^']*)'", " ".join(text.split()))
        assert [f for line in quoted + example.splitlines() for f in wrong_uses(line)] == []
        assert set(re.findall(OPTION, text)) <= every_option() | {"--help", "--version"}, command


def test_the_docs_name_only_real_options():
    assert {name: faults for name, text in pages().items() if (faults := faults_in(text))} == {}


@pytest.mark.parametrize(
    ("page", "faults"),
    [
        ("Run `cloche run --memory 1G -- ls --color`, or give `--timeout`.", []),
        ("Run `cloche run --memroy 1G`.", ["cloche run --memroy"]),
        ("Run `cloche mcp\n--cold`.", ["cloche mcp --cold"]),
        ("Run `key ls --approver`.", ["cloche key ls --approver"]),
        ("```sh\nsudo build/cloche ls --all \\\n  --pool x\n```\n", ["cloche ls --pool"]),
        ("Run:\n\n    id=$(cloche create --cold)\n", ["cloche create --cold"]),
        ("Give `--no-such-option N`.", ["--no-such-option"]),
    ],
)
def test_the_check_of_the_docs_catches_a_wrong_option(page, faults):
    assert faults_in(page) == faults


def test_each_option_is_documented():
    """An option counts if a page under docs/ names both it and its command in code."""
    found = [code_in(text) for name, text in pages().items() if name != "README.md"]
    code = [spans + lines for spans, lines in found]
    missing = []
    for command, options in commands().items():
        named = re.compile(rf"(^|cloche ){command}\b")
        relevant = [" ".join(texts) for texts in code if any(map(named.search, texts))]
        documented = set(re.findall(OPTION, " ".join(relevant)))
        missing += [f"cloche {command} {option}" for option in options if option not in documented]
    assert missing == []


def test_the_man_page_has_every_command_and_subcommand():
    page = subprocess.check_output([ROOT / "deploy/make-manual", CLOCHE], text=True)
    assert sorted(re.findall(r"^\.SS cloche (.*)", page, re.MULTILINE)) == sorted(commands())


@pytest.mark.parametrize(
    ("line", "choices"),
    [
        ("ro", "rollback"),
        ("run --mou", "--mount"),
        ("key ", "create ls rm public"),
        ("secret rm --", "--owner"),
        ("template import --n", "--name"),
        ("exec some-id --c", "--cwd"),
    ],
)
def test_bash_completion(line, choices):
    script = """source "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
                _cloche "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}" """
    words = ["bash", ROOT / "deploy/completions/cloche.bash", CLOCHE, *line.split(" ")]
    assert subprocess.check_output(["bash", "-c", script, *words], text=True).strip() == choices
