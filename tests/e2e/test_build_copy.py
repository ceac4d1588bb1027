"""COPY and ADD, by Docker's rules."""

import bz2
import ctypes
import gzip
import hashlib
import io
import lzma
import os
import subprocess
import tarfile
import time
from base64 import b64encode
from dataclasses import replace
from pathlib import Path

import pytest
from harness import HOME
from images import bring, busybox, entry, fail, folder, hard_link, layout, succeed, symlink
from test_build import build, sh, tiny, words, write

__all__ = ["tiny"]

IN_OPEN = 0x20
DRAW = "RUN cat /proc/sys/kernel/random/uuid > /mark"


def describe(cloche, top):
    """The owner, mode and kind of all beneath a folder of the template, by name."""
    script = f"cd {top} && busybox find . -mindepth 1 -exec stat -c '%n|%u:%g %A' {{}} +"
    return dict(line[2:].split("|") for line in sh(cloche, script, "--writable").splitlines())


def tar(*entries):
    with io.BytesIO() as raw:
        with tarfile.open(fileobj=raw, mode="w") as archive:
            for info, data in entries:
                archive.addfile(info, io.BytesIO(data))
        return raw.getvalue()


def test_sources_are_picked_as_docker_picks_them(tiny):
    names = ["a.txt", "b.md", "arr[0].txt", "!x", "x/a.txt", "x/y/b.txt", "x/y/c.md", "x/y/z/d.txt"]
    write(dict.fromkeys(names, ""))
    Path("context/x").chmod(0o750)
    dockerfile = """FROM tiny
        WORKDIR /out
        COPY arr[[]0].txt [!]x ../a.txt none* wild/
        COPY none* nothing/
        COPY --exclude=*.md --exclude=y/z ?.* x excluded/
        COPY --exclude=** --exclude=!**/*.md x spared
        COPY --parents ./x/a.txt x/y/z parents
        COPY --parents x/./y/*.txt pivot/
        COPY --parents **/*.md deep/
        USER root
    """
    assert "nothing in the build's context matches" in build(tiny, dockerfile)
    found = describe(tiny, "/out")
    assert sorted(name for name, kind in found.items() if " d" not in kind) == [
        *("deep/b.md", "deep/x/y/c.md", "excluded/a.txt", "excluded/y/b.txt", "excluded/y/c.md"),
        *("parents/x/a.txt", "parents/x/y/z/d.txt", "pivot/y/b.txt", "spared/y/c.md"),
        *("wild/!x", "wild/a.txt", "wild/arr[0].txt"),
    ]
    assert (found["parents/x"], found["deep/x"]) == ("0:0 drwxr-x---",) * 2
    assert not {"nothing", "deep/x/y/z"} & set(found)


def test_files_land_as_docker_puts_them(own):
    image = [folder("out/real"), symlink("out/via", "real"), symlink("out/cut", "real")]
    image += [symlink("out/onward", "../out/real/new"), folder("out/merged/sub", uid=9)]
    bring(own, layout("tiny", [*busybox(), *image], Env=["PATH=/bin"]))
    write({"f": "f", "tree/sub/data": "", "tree/tool": ""})
    Path("context/tree/tool").chmod(0o700)
    for name in ("sub", "sub/data"):
        os.utime(f"context/tree/{name}", (86400, 86400))
    dockerfile = """FROM tiny
        WORKDIR /out
        ARG WHO=world
        COPY f via
        COPY f onward
        COPY --link f cut/
        COPY --chown=7 --chmod=u=rwX,go=u-w tree merged
        COPY --chown=7:8 --chmod=4750 f made/on/way
        COPY <<EOF greeting
hello $WHO
EOF
        COPY --chmod=755 f <<-"one" <<two several/
\t$WHO
one
2
two
        USER root
    """
    build(own, dockerfile)
    file, usual = "0:0 -rw-r--r--", "0:0 drwxr-xr-x"
    assert describe(own, "/out") == {
        **dict.fromkeys(["via", "onward"], "0:0 lrwxrwxrwx"),
        **dict.fromkeys(["real", "cut", "merged", "several"], usual),
        **dict.fromkeys(["real/f", "real/new", "cut/f", "greeting"], file),
        **dict.fromkeys(["made", "made/on"], "7:8 drwxr-xr-x"),
        **dict.fromkeys(["several/f", "several/one", "several/two"], "0:0 -rwxr-xr-x"),
        "merged/sub": "7:7 drwxr-xr-x",
        "merged/sub/data": "7:7 -rw-r--r--",
        "merged/tool": "7:7 -rwxr-xr-x",
        "made/on/way": "7:8 -rwsr-x---",
    }
    script = "cd /out; cat greeting several/one; stat -c %Y merged/sub merged/sub/data"
    assert sh(own, script) == "hello world\n$WHO\n86400\n86400\n"


def test_copy_from_keeps_what_the_files_are_and_stays_in_that_root(tiny, tmp_path):
    (tmp_path / "secret").write_text("the host's")
    binds_ports = "\1\0\0\2\0\4" + "\0" * 14
    capable = {"SCHILY.xattr.security.capability": binds_ports}
    other = [
        folder("opt/own", uid=5, gid=6, mode=0o700),
        entry("opt/own/tool", b"x", uid=5, gid=6, mode=0o2755, pax_headers=capable),
        hard_link("opt/own/twin", "opt/own/tool"),
        symlink("opt/link", "/nowhere"),
        entry(f"{tmp_path}/secret".lstrip("/"), b"inside "),
        symlink("absolute", tmp_path / "secret"),
        symlink("relative", "../" * 20 + str(tmp_path)),
    ]
    dockerfile = """FROM tiny AS maker
        RUN echo made > /made
        FROM tiny
        COPY --from=other /opt /out
        COPY --from=other absolute relative/secret /out/read/
        COPY --from=maker --chown=3 /made /out/
        RUN cat /out/read/* /out/made; stat -c '%h names' /out/own/twin
    """
    bring(tiny, layout("other", other))
    assert "inside inside made\n2 names\n" in build(tiny, dockerfile)
    found = describe(tiny, "/out")
    assert [found[name] for name in ("own", "own/tool", "link", "made")] == [
        *("5:6 drwx------", "5:6 -rwxr-sr-x", "0:0 lrwxrwxrwx", "3:3 -rw-r--r--")
    ]
    tool = next(Path("home").glob("layers/*/*/out/own/tool"))
    assert os.getxattr(tool, "security.capability")[:8] == b"\1\0\0\3\0\4\0\0"


def test_cache_goes_by_the_contents_of_what_is_copied(tiny):
    write({"src/input": "1", "other": "1"})
    dockerfile = f"""FROM tiny AS maker
        COPY src other /made/
        FROM tiny
        COPY --from=maker /made/input /
        {DRAW}
    """

    def mark():
        time.sleep(0.05)  # or the files are too new for their times to be trusted
        build(tiny, dockerfile)
        return sh(tiny, "cat /input /mark")

    first = mark()
    write({"other": "2"})
    assert mark() == first
    before = os.stat("context/src/input")
    write({"src/input": "2"})
    os.utime("context/src/input", ns=(before.st_atime_ns, before.st_mtime_ns))
    second = mark()
    assert (second[0], second[1:] != first[1:]) == ("2", True)

    # With nothing changed, no file in a folder is even opened.
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as opens:
        assert libc.inotify_add_watch(opens.fileno(), b"context/src/input", IN_OPEN) > 0
        assert build(tiny, dockerfile).count("from the cache") == 3
        assert opens.read(4096) is None
        build(tiny, dockerfile, "--force")
        assert opens.read(4096)


def test_add_unpacks_archives_by_their_contents(tiny):
    def zstd(data):
        return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout

    packers = {"plain": bytes, "gz": gzip.compress, "bz": bz2.compress, "xz": lzma.compress}
    write({"empty.tar.gz": "", "text.tar": "text"})
    for name, pack in (packers | {"zst": zstd}).items():
        Path(f"context/{name}.data").write_bytes(pack(tar(entry(name, b"x", uid=5, gid=6))))
    Path("context/note.gz").write_bytes(gzip.compress(b"no archive"))
    linked = tar(entry("./d/a"), hard_link("./d/b", "./d/a"), entry(".wh.d", mode=0o600))
    Path("context/linked").write_bytes(linked)
    dockerfile = """FROM tiny
        ADD *.data *.gz text.tar /out/
        ADD --chown=7:8 linked /out/owned
        ADD --unpack=false gz.data /out/packed
        COPY gz.data /out/copied
    """
    build(tiny, dockerfile)
    whole = ["empty.tar.gz", "note.gz", "text.tar", "packed", "copied"]
    assert describe(tiny, "/out") == {
        **dict.fromkeys([*packers, "zst"], "5:6 -rwxr-xr-x"),
        **dict.fromkeys(whole, "0:0 -rw-r--r--"),
        **dict.fromkeys(["owned", "owned/d"], "7:8 drwxr-xr-x"),
        **dict.fromkeys(["owned/d/a", "owned/d/b"], "7:8 -rwxr-xr-x"),
        "owned/.wh.d": "7:8 -rw-------",
    }
    assert sh(tiny, "cd /out; cat text.tar; busybox zcat note.gz") == "textno archive"


def test_archive_cannot_lead_out_of_its_destination(tiny, tmp_path):
    def add(data, *flags):
        write({"archive": ""})
        Path("context/archive").write_bytes(data)
        return words(tiny, "FROM tiny\nADD archive /out/", *flags)

    outside = tmp_path / "outside"
    outside.mkdir()
    through = [symlink("a", outside), entry("a/x"), symlink("b", "../../bin"), entry("b/cat", b"x")]
    succeed(tiny, *add(tar(*through, entry("/absolute"))))
    assert sh(tiny, f"cat /out/bin/cat /out{outside}/x /out/absolute") == "x"
    assert list(outside.iterdir()) == []

    large = tar(entry("first"), entry("ones", b"\1" * (16 << 20)))
    for data, expected in [
        (tar(entry("../up")), "may not hold '..'"),
        (tar(hard_link("stolen", "/bin/busybox")), "link it to /bin/busybox"),
        (large[:5000], "the archive is damaged"),
        (gzip.compress(large), "--max-size"),
    ]:
        assert expected in fail(tiny, *add(data, "--max-size=8M"))


def test_each_failure_to_copy_names_its_cause(tiny):
    write({"f": "", "clash/bin": "", "folder/busybox/f": ""})
    for line, expected in [
        ("COPY clash /", " /bin is a folder in the image, and so cannot become a file"),
        ("COPY folder /bin", " /bin/busybox is a file in the image"),
        ("COPY --from=tiny /absent /", "'/absent' is not in tiny"),
        ("COPY --parents folder/absent /", "'folder/absent' is not in the build's context"),
        ("COPY --chmod=u+q f /", "write --chmod in octal"),
        ("COPY --chmod=17777 f /", "write --chmod in octal"),
        ("COPY --chown=ghost f /", "no user 'ghost'"),
        ("COPY --exclude=[ f /", "--exclude: '[' has a [ without its ]"),
        (f"ADD --checksum=sha256:{'0' * 64} ${{URL:-f}} /", "is for a URL, and 'f' is none"),
        ("ADD http://api.test/f /", "ADD fetches with the template base"),
    ]:
        assert expected in fail(tiny, *words(tiny, f"FROM tiny\n{line}"))


@pytest.fixture
def online(tiny, world):
    """It has `base` too."""
    base = Path(HOME, "templates/base").resolve()
    subprocess.run(["cp", "-al", base, tiny.env["CLOCHE_HOME"] + "/images"], check=True)
    Path("home/templates/base").symlink_to(f"../images/{base.name}")
    return world.host(tiny)


def test_add_fetches_urls_within_the_policy(online, world):
    served = {"text": b"one"}

    def changing(web):
        tag = f'"{served["text"].decode()}"'
        if web.headers["If-None-Match"] == tag:
            served["spared"] = True
            web.reply(b"", 304)
        else:
            web.reply(served["text"], ETag=tag, Last_Modified="Fri, 02 Jan 1970 00:00:00 GMT")

    archive = gzip.compress(tar(entry("inner")))
    world.routes["/a%20file"] = changing
    world.routes["/moved.tgz"] = lambda web: web.reply(b"", 302, Location="/archive")
    world.routes["/archive"] = lambda web: web.reply(archive)
    world.routes["/absent"] = lambda web: web.reply(b"", 404)
    pin = f"--checksum=sha256:{hashlib.sha256(archive).hexdigest()}"
    dockerfile = f"""FROM scratch AS fetched
        ADD {pin} http://api.test/moved.tgz /packed
        ADD {pin} --unpack=true http://api.test/moved.tgz /unpacked
        ADD http://api.test/a%20file?query /
        FROM tiny
        COPY --from=fetched /*packed /a?file /out/
        {DRAW}
    """

    def result():
        world.requests.clear()
        build(online, dockerfile, "--allow=api.test")
        return sh(online, "cd /out; stat -c %Y a?file; cat a?file /mark", "--writable")

    done = online.command(*words(online, dockerfile))
    assert (done.returncode, world.requests) == (125, [])
    assert b"to allow it: --allow api.test" in done.stderr
    first = result()
    assert first.startswith("86400\none")
    assert describe(online, "/out") == {
        **dict.fromkeys(["packed", "a file"], "0:0 -rw-------"),
        "inner": "0:0 -rwxr-xr-x",
    }
    assert (result(), served["spared"], len(world.requests)) == (first, True, 1)
    served["text"] = b"two"
    assert result().startswith("86400\ntwo")

    for line, expected in [
        (f"ADD {pin} http://api.test/other /", b"and not the one that --checksum gives"),
        ("ADD http://api.test/absent /", b"404"),
    ]:
        done = online.command(*words(online, f"FROM tiny\n{line}", "--allow=api.test"))
        assert (done.returncode, expected in done.stderr) == (125, True), done.stderr


def test_add_clones_private_repositories(online, world):
    token = b"a-token-for-the-repository"
    online = replace(online, env={**online.env, "GIT_AUTH_TOKEN": token.decode()})
    flags = ["--allow=api.test", "--secret=GIT_AUTH_TOKEN@http://api.test"]

    def git(command, **options):
        settings = "-c user.name=a -c user.email=a@b.test -c protocol.file.allow=always"
        argv = f"git {settings} {command}".split()
        return subprocess.run(argv, check=True, capture_output=True, **options).stdout

    def commit(name, files):
        write({f"{name}/{path}": text for path, text in files.items()})
        for command in ("init -b main", "add .", "commit -m x"):
            git(f"-C context/{name} {command}")
        return git(f"-C context/{name} rev-parse HEAD").decode().strip()

    def backend(web):
        if (
            web.headers["Authorization"]
            != "Basic " + b64encode(b"x-access-token:" + token).decode()
        ):
            web.reply(b"", 401, WWW_Authenticate="Basic")
            return
        path, _, query = web.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": os.path.abspath("context"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": web.headers["Git-Protocol"] or "",
            "REQUEST_METHOD": web.command,
            "CONTENT_TYPE": web.headers["Content-Type"] or "",
            "PATH_INFO": path,
            "QUERY_STRING": query,
        }
        head, _, body = git("http-backend", input=web.body, env=variables).partition(b"\r\n\r\n")
        web.reply(body, Content_Type=head.decode().partition("Content-Type: ")[2].split("\r")[0])

    for name in ("app.git", "part.git"):
        world.routes |= {f"/{name}/info/refs": backend, f"/{name}/git-upload-pack": backend}
    commit("part.git", {"piece": "piece "})
    old = commit("app.git", {"docs/page": "old "})
    git("-C context/app.git tag -a v1 -m v1")
    git("-C context/app.git submodule add ../part.git part")
    commit("app.git", {"docs/page": "new "})
    url = "http://api.test/app.git"
    dockerfile = f"""FROM tiny
        ADD {url} /out/head
        ADD --checksum={old[:12]} {url}?tag=v1&subdir=docs /out/tag
        ADD --keep-git-dir {url}#{old} /out/kept
        {DRAW}
    """
    script = "cd /out; cat head/docs/page head/part/piece tag/page kept/docs/page kept/.git/HEAD"
    build(online, dockerfile, *flags)
    assert sh(online, script) == f"new piece old old {old}\n"
    assert not {"head/.git", "head/part/.git"} & set(describe(online, "/out"))
    assert build(online, dockerfile, *flags).count("from the cache") == 4

    for line, expected in [
        (f"ADD --checksum={old} {url}#main /", b"and not the one that --checksum gives"),
        (f"ADD {url}#--help /", b"has no branch or tag"),
        (f"ADD {url}#v1:../.. /", b"has no folder '../..'"),
    ]:
        done = online.command(*words(online, f"FROM tiny\n{line}", *flags))
        assert (done.returncode, expected in done.stderr) == (125, True), done.stderr
