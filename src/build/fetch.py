"""Fetches the source of an ADD. It runs in a sandbox of its own, from the template `base`.

Its one argument is JSON: {"url", "is_git", "checksum", "keep_git_dir"}. The working folder is
kept from one build to the next. `files` in there is what ADD copies, and `version` tells whether
the server still has the same.
"""

import email.utils
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.parse
from pathlib import Path
from typing import Any

FILES = Path("files")
VERSION = Path("version")
WORK = Path("work")
TRUTH = {"": True, "1": True, "t": True, "true": True, "0": False, "f": False, "false": False}


def run(*argv: str) -> str:
    result = subprocess.run(argv, stdout=subprocess.PIPE, text=True, errors="replace", check=False)
    if result.returncode != 0:  # it has said why
        sys.exit(1)
    return result.stdout


def known_version() -> str:
    return VERSION.read_text() if VERSION.exists() else ""


def publish(folder: Path, version: str) -> None:
    shutil.rmtree(FILES, ignore_errors=True)
    folder.rename(FILES)
    VERSION.write_text(version)


def check_digest(path: Path, checksum: str) -> None:
    if not re.fullmatch("sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}", checksum):
        sys.exit("write --checksum as sha256: and 64 hexadecimal digits")
    algorithm = checksum.partition(":")[0]
    with path.open("rb") as file:
        found = f"{algorithm}:{hashlib.file_digest(file, algorithm).hexdigest()}"
    if found != checksum:
        sys.exit(f"the file's checksum is {found}, and not the one that --checksum gives")


def download(url: str, checksum: str) -> None:
    name = os.path.basename(urllib.parse.unquote(urllib.parse.urlsplit(url).path).rstrip("/"))
    path = WORK / (name if name.strip(".") else "__unnamed__")
    condition = known_version()
    if checksum and FILES.exists():
        return
    status, _, headers = run(
        *("curl", "--fail", "--silent", "--show-error", "--location", "--globoff"),
        *("--proto", "=http,https", "--write-out", "%{http_code} %{header_json}"),
        *(("--header", condition) if condition else ()),
        *("--output", str(path), "--url", url),
    ).partition(" ")
    if status == "304" and condition:
        return
    if not status.startswith("2"):
        sys.exit(f"the server answered with the status {status}")
    path.touch()
    if checksum:
        check_digest(path, checksum)

    tag, date = (json.loads(headers).get(key, [""])[0] for key in ("etag", "last-modified"))
    parts = email.utils.parsedate_tz(date)
    seconds = email.utils.mktime_tz(parts) if parts else 0
    path.chmod(0o600)
    os.utime(path, (seconds, seconds))
    # A date alone would miss a change within the same second, or back to an older file.
    publish(WORK, f"If-None-Match: {tag}" if tag else "")


def read_address(order: dict[str, Any]) -> dict[str, Any]:
    """The repository, and what the address's fragment and query ask of it."""
    address = urllib.parse.urlsplit(order["url"])
    ref, _, subdir = urllib.parse.unquote(address.fragment).partition(":")
    given = {"ref": ref, "subdir": subdir, "checksum": order["checksum"]}
    wanted: dict[str, Any] = {key: value for key, value in given.items() if value}
    if order["keep_git_dir"] is not None:
        wanted["keep-git-dir"] = order["keep_git_dir"]

    for name, text in urllib.parse.parse_qsl(address.query, keep_blank_values=True):
        value: str | bool
        if name in ("keep-git-dir", "submodules") and text.lower() in TRUTH:
            key, value = name, TRUTH[text.lower()]
        elif name in ("branch", "tag") and text:
            prefix = "refs/heads/" if name == "branch" else "refs/tags/"
            key, value = "ref", prefix + text.removeprefix(prefix)
        elif name in ("ref", "subdir", "checksum", "commit") and text:
            key, value = name.replace("commit", "checksum"), text
        else:
            sys.exit(f"a repository's address cannot have '{name}={text}'")
        if wanted.setdefault(key, value) != value:
            sys.exit(f"the repository's {key} is given twice, and the two differ")
    return wanted | {"remote": address._replace(query="", fragment="").geturl()}


def is_commit(text: str) -> bool:
    return re.fullmatch("[0-9a-f]{40}", text) is not None


def git(*words: str) -> str:
    return run("git", "-C", str(WORK), *words)


def find_ref(remote: str, ref: str) -> tuple[str, str]:
    """Its whole name, and the object that it names."""
    if is_commit(ref):
        return ref, ref
    lines = git("ls-remote", "--", remote, ref).splitlines()
    objects = {name: value for value, name in (line.split("\t") for line in lines)}
    for name in (ref, f"refs/{ref}", f"refs/heads/{ref}", f"refs/tags/{ref}"):
        if name in objects:
            return name, objects[name]
    sys.exit(f"the repository has no branch or tag '{ref}'; a commit needs all its 40 digits")


def check_out(remote: str, name: str) -> None:
    git("init", "--quiet", "--initial-branch=master", "--template=")
    git("remote", "add", "--", "origin", remote)
    kept = f"{name}:{name}" if name.startswith(("refs/heads/", "refs/tags/")) else name
    fetch = ("fetch", "--quiet", "--update-head-ok", "--no-tags", "origin")
    # Not every server gives a single commit, or one that no branch ends in.
    if subprocess.run(("git", "-C", WORK, *fetch, "--depth=1", kept), check=False).returncode:
        git(*fetch, *(("--tags",) if is_commit(name) else (kept,)))
    git("checkout", "--quiet", "--force", "--detach", name if is_commit(name) else "FETCH_HEAD")


def clone(wanted: dict[str, Any]) -> None:
    checksum = wanted.get("checksum", "")
    if not re.fullmatch("[0-9a-f]*", checksum):
        sys.exit("a repository's --checksum is a commit's hash, or the start of it")
    ref = wanted.get("ref") or (checksum if is_commit(checksum) else "HEAD")
    name, version = find_ref(wanted["remote"], ref)
    if version == known_version():
        return
    check_out(wanted["remote"], name)
    commit = git("rev-parse", "HEAD").strip()
    if not commit.startswith(checksum) and not version.startswith(checksum):
        sys.exit(f"the repository's commit is {commit}, and not the one that --checksum gives")
    if wanted.get("submodules", True):
        git("submodule", "--quiet", "update", "--init", "--recursive", "--depth=1")

    folder = (WORK / wanted.get("subdir", "").lstrip("/")).resolve()
    if not folder.is_dir() or not folder.is_relative_to(WORK.resolve()):
        sys.exit(f"the repository has no folder '{wanted['subdir']}'")
    if wanted.get("keep-git-dir") and folder == WORK.resolve():
        address = urllib.parse.urlsplit(wanted["remote"])
        without_login = address._replace(netloc=address.netloc.rpartition("@")[2])
        git("remote", "set-url", "origin", without_login.geturl())
        (WORK / ".git/FETCH_HEAD").unlink()
    else:
        run("find", str(WORK), "-name", ".git", "-prune", "-exec", "rm", "-r", "{}", "+")
    publish(folder, version)


def main() -> None:
    order = json.loads(sys.argv[1])
    os.umask(0o022)
    os.environ |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "http:https:git"}
    if "GIT_AUTH_TOKEN" in os.environ:  # a placeholder, which works for the secret's host alone
        helper = "!f() { echo username=x-access-token; echo password=$GIT_AUTH_TOKEN; }; f"
        run("git", "config", "--global", "credential.helper", helper)
    WORK.mkdir()
    if order["is_git"]:
        clone(read_address(order))
    else:
        download(order["url"], order["checksum"])
    shutil.rmtree(WORK, ignore_errors=True)


main()
