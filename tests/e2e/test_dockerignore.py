"""What an ignore file leaves out of a build. The table agrees with Docker's own matcher."""

import os
from pathlib import Path

import pytest
from harness import output_of
from images import fail, root_of, succeed
from test_build import build, tiny, words, write

__all__ = ["tiny"]

FILES = [
    "!a",
    "#a",
    "a.pem",
    "ab/c.txt",
    "b.txt",
    "docs/a/b/x.md",
    "docs/x.md",
    "sub/deep/.env",
    "sub/keep.pem",
    "sub/x.pem",
    "é.txt",
]
IN_SUB = ["sub/deep/.env", "sub/keep.pem", "sub/x.pem"]
# An ignore file, and the files that it leaves out.
CASES = [
    ("**.pem", ["a.pem", "sub/keep.pem", "sub/x.pem"]),
    ("**/*.pem", ["a.pem", "sub/keep.pem", "sub/x.pem"]),
    ("*.pem", ["a.pem"]),
    ("*/*.pem", ["sub/keep.pem", "sub/x.pem"]),
    ("**/.env", ["sub/deep/.env"]),
    ("**env", ["sub/deep/.env"]),
    ("su**", IN_SUB),
    ("sub/**", IN_SUB),
    ("s**.env", ["sub/deep/.env"]),
    ("docs/**/x.md", ["docs/a/b/x.md", "docs/x.md"]),
    ("docs/**.md", []),
    ("**", FILES),
    ("/sub/", IN_SUB),
    ("./sub/./deep", ["sub/deep/.env"]),
    ("docs/../sub//x.pem", ["sub/x.pem"]),
    ("../a.pem\n.", []),
    ("?.txt", ["b.txt", "é.txt"]),
    ("??.txt", []),
    ("[a-b].*", ["a.pem", "b.txt"]),
    ("[^a].txt", ["b.txt", "é.txt"]),
    ("ab[^x]c.txt", ["ab/c.txt"]),
    ("[!#]a", ["!a", "#a"]),
    ("\\!a", ["!a"]),
    ("#a\n# b.txt", []),
    (" #a\n  b.txt \t", ["#a", "b.txt"]),
    ("sub\n!sub/keep.pem", ["sub/deep/.env", "sub/x.pem"]),
    ("sub\n!  sub/keep.pem", ["sub/deep/.env", "sub/x.pem"]),
    ("!sub/keep.pem\nsub", IN_SUB),
    ("*\n!docs\ndocs/a", [name for name in FILES if name != "docs/x.md"]),
    ("\ufeffa.pem\r\n\r\nb.txt\r\n", ["a.pem", "b.txt"]),
    ("A.PEM", []),
]


def copied(cloche, dockerfile="FROM tiny\nCOPY files /got"):
    build(cloche, dockerfile)
    top = root_of("app", "got")
    return sorted(str(path.relative_to(top)) for path in top.rglob("*") if path.is_file())


def test_patterns_mean_what_they_do_to_docker(tiny):
    write(dict.fromkeys(FILES, ""))
    found = []
    for patterns, _ in CASES:
        write({".dockerignore": patterns})
        kept = copied(tiny, "FROM tiny\nCOPY . /got")
        found.append((patterns, [name for name in FILES if name not in kept]))
    assert found == CASES


def test_dockerfiles_own_ignore_file_comes_first(tiny):
    write({"files/a": "", "files/b": "", ".dockerignore": "files/a"})
    assert copied(tiny) == ["b"]
    write({"Dockerfile.dockerignore": "files/b"})
    assert copied(tiny) == ["a"]
    os.unlink("context/.dockerignore")
    assert copied(tiny) == ["a"]


def test_links_do_not_get_round_it(tiny):
    write({"private/key": "", "private/public": "shown\n", "../rules": "private/key"})
    os.symlink("../rules", "context/.dockerignore")
    os.symlink("private", "context/files")
    os.symlink("private/key", "context/key")
    assert copied(tiny) == ["public"]
    assert output_of(tiny.json("--template=app", "--", "cat", "/got/public")) == "shown\n"
    assert "leaves it out" in fail(tiny, *words(tiny, "FROM tiny\nCOPY key /got/"))


def test_dockerfile_and_ignore_file_may_be_utf16(tiny):
    write({"files/a.pem": "", "files/b.txt": ""})
    command = words(tiny, "")
    Path("context/Dockerfile").write_text("FROM tiny\r\nCOPY files /got\r\n", encoding="utf-16")
    Path("context/.dockerignore").write_text("**/*.pem\r\n", encoding="utf-16")
    succeed(tiny, *command)
    assert output_of(tiny.json("--template=app", "--", "ls", "/got")) == "b.txt\n"


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (".dockerignore", "*.pem".encode("utf-16-le"), "save it as UTF-8"),
        (".DockerIgnore", b"*.pem", "rename it to context/.dockerignore"),
        (".dockerignore", b"a\r\n[a-\r\n", "line 2: '[a-' has a [ without its ]"),
        (".dockerignore", b"keys\\", "ends in a backslash"),
        (".dockerignore", b"!", "a pattern must follow"),
    ],
)
def test_file_that_would_be_misread_is_refused(tiny, name, data, cause):
    write({"files/a.pem": ""})
    Path("context", name).write_bytes(data)
    assert cause in fail(tiny, *words(tiny, "FROM tiny\nCOPY files /got"))
