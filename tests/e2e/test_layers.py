"""Templates share their layers: on disk, in downloads and in virtual machines' disks."""

import hashlib
import operator
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from random import Random

import pytest
from harness import HOME, OWN_MOUNT, Cloche, output_of, wait_until
from images import bring, busybox, entry, folder, hard_link, layers_of, layout, succeed
from service import Service
from test_build import tiny, write
from test_templates import recipe
from volumes import mounted

__all__ = ["tiny"]

MIB = 1 << 20


def build_words(name, text, *flags):
    write({"Dockerfile": text})
    return ["template", "build", "--file=context/Dockerfile", "--isolation=container", *flags, name]


def build(cloche, name, text, *flags, **options):
    return succeed(cloche, *build_words(name, text, *flags), **options)


def sh(cloche, name, script, *flags):
    return output_of(cloche.json(f"--template={name}", *flags, "--", "sh", "-c", script))


def bytes_used():
    return int(subprocess.check_output(["du", "-sB1", "home"]).split()[0])


def stored():
    return {Path("home/layers", name) for name in os.listdir("home/layers")}


def noise(name, size=MIB):
    return entry(name, Random(name).randbytes(size))


def test_template_costs_what_it_adds_and_an_unchanged_one_nothing(tiny):
    for number in range(3):
        before = bytes_used()
        write({"data": str(number) * MIB})
        log = build(tiny, f"app{number}", "FROM tiny\nCOPY data /opt/data\nRUN true")
        assert MIB < bytes_used() - before < 1.25 * MIB
    assert "starting it" in log
    assert len({tuple(layers_of(f"app{number}")[:-1]) for number in range(3)}) == 1

    before = bytes_used(), layers_of("app2")
    assert "starting it" not in build(tiny, "app2", "FROM tiny\nCOPY data /opt/data\nRUN true")
    assert (bytes_used(), layers_of("app2")) == before


@pytest.mark.contract
def test_tall_image_hides_replaces_and_links_across_its_layers(cloche, at_home):
    cloche = at_home(cloche)
    first = [*busybox(), entry("gone"), entry("emptied/sub/old"), entry("back/old"), entry("n")]
    first += [entry("original", b"linked\n"), entry("forged/seen")]
    forgery = {f"SCHILY.xattr.{space}.overlay.opaque": "y" for space in ("user", "trusted")}
    second = [entry(".wh.gone"), entry("emptied/.wh..wh..opq"), entry("emptied/sub/new")]
    second += [entry(".wh.back"), hard_link("link", "original")]
    second += [folder("forged", pax_headers=forgery), entry("forged/too")]
    numbers = [
        [entry("n", b"%d\n" % n), entry(f"many/{n}"), entry(f"many/.wh.{n - 2}")] for n in range(25)
    ]
    bring(cloche, layout("image", first, second, [entry("back/new")], *numbers))
    assert len(layers_of("image")) == 24

    script = """cd /; ls gone 2>&-; echo emptied/*/* back/* forged/* many/*; cat n link
        [ link -ef original ] && stat -c %h link; rm -r forged emptied; mkdir forged; ls forged"""
    assert sh(cloche, "image", script, "--writable", "--cold").splitlines() == [
        "emptied/sub/new back/new forged/seen forged/too many/23 many/24",
        "24",
        "linked",
        "2",
    ]
    assert [
        path for path in Path("home/layers").rglob("*") if os.listxattr(path, follow_symlinks=False)
    ] == []


@pytest.mark.contract
def test_saved_sandbox_keeps_its_layers_when_its_template_goes(cloche, own, monkeypatch):
    bring(own, layout("image", [*busybox(), entry("gone")], [entry(".wh.gone"), noise("unread")]))
    home = Path("home").resolve()
    with Service(cloche, home, monkeypatch, (), operator.call, "image") as service:
        first = service.output("create", "image")
        service.output("exec", first, "sh", "-c", "echo kept > note")
        service.output("pause", first)
        bring(own, layout("other", busybox("id")), "--name=image")
        succeed(own, "gc")
        service.output("resume", first)
        second = service.output("create", service.output("snapshot", first))
        script = "cat note; ls /gone 2>&-; busybox sha256sum < /unread"
        digest = hashlib.sha256(noise("unread")[1]).hexdigest()
        assert service.output("exec", second, "sh", "-c", script) == f"kept\n{digest}  -"


def test_collection_takes_a_layer_with_its_last_template_and_no_sooner(own):
    bring(own, layout("one", busybox(), [entry("one")]))
    bring(own, layout("two", busybox(), [entry("two")]))
    assert layers_of("one")[0] == layers_of("two")[0]
    succeed(own, "template", "rm", "one")
    assert stored() == set(layers_of("two"))

    words = build_words("app", "FROM two\nRUN echo > /new\nRUN echo waiting; sleep 600")
    with own.background(*words) as process:
        assert b"waiting\n" in process.stderr
        needed = stored()
        succeed(own, "template", "rm", "two")
        succeed(own, "gc")
        assert stored() == needed
        process.kill()
    wait_until(lambda: succeed(own, "gc") and not stored(), "the killed build's layers to go")


def test_own_template_stays_for_as_long_as_it_is_a_layer(own):
    own = own.copied_to("install")
    recipe("tiny", "echo one > mark")
    words, quick = ["template", "build", "tiny"], {"CLOCHE_RUNSC": "/no/snapshot/please"}
    succeed(own, *words, env=quick)
    build(own, "app", "FROM tiny\nWORKDIR /srv")
    assert layers_of("app")[0].parent.name == "images"
    script = "echo up; read -r _; read -r mark < /mark; echo $mark"
    with own.start("--template=app", "--", "sh", "-c", script, stdin=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        succeed(own, *words, "--force", env=quick)  # an equal image takes the mounted one's place
        succeed(own, "template", "rm", "tiny")
        assert process.communicate(b"\n")[0] == b"one\n"
    succeed(own, "gc")
    assert sh(own, "app", "read -r mark < /mark; echo $mark") == "one\n"
    succeed(own, "template", "rm", "app")
    succeed(own, "gc")
    assert (os.listdir("home/images"), stored()) == ([], set())


def test_builds_at_once_end_with_one_copy_of_each_layer(tiny):
    write({"data": "shared"})
    with ExitStack() as stack:
        words = build_words("", "FROM tiny\nCOPY data /\nWORKDIR /srv")[:-1]
        builds = [stack.enter_context(tiny.background(*words, f"app{n}")) for n in range(3)]
        while any(process.poll() is None for process in builds):
            succeed(tiny, "gc")
        assert [process.wait() for process in builds] == [0] * 3
    succeed(tiny, "gc")
    assert stored() == {layer for n in range(3) for layer in layers_of(f"app{n}")}
    assert layers_of("app0") == layers_of("app2")
    assert sh(tiny, "app1", "cat /data") == "shared"


@pytest.mark.parametrize("form", ["oci", "v2s2"])
def test_known_layer_is_not_downloaded_again(own, world, registry, form):
    own = world.host(own)
    base, tool = [*busybox(), entry(form)], [noise("tool")]
    images = {"a": [base, tool], "b": [base, [noise("b")]], "c": [base, [entry("c")], tool]}
    for name, layers in images.items():
        registry.push(layout(name, *layers), f"{form}/{name}", f"--format={form}")

    def pull(name):
        words = ["template", "import", "--isolation=container", f"api.test:5000/{form}/{name}"]
        return succeed(own, *words, env=registry.logins)

    pull("a")
    blob = max(Path("b/blobs/sha256").glob("*"), key=lambda p: Path("a", *p.parts[1:]).exists())
    (
        registry.folder / f"blobs/docker/registry/v2/blobs/sha256/{blob.name[:2]}/{blob.name}/data"
    ).write_bytes(b"")
    assert "here already: 1 of 2" in pull("b")
    assert "here already: 1 of 3" in pull("c")  # its last blob is known, but on other layers
    assert sh(own, "c", "stat -c %s /tool /c") == f"{MIB}\n0\n"
    assert layers_of("a")[0] == layers_of("b")[0] == layers_of("c")[0]


@pytest.mark.parametrize("kind", ["xfs", "overlay"])
def test_state_folder_on(kind, monkeypatch):
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory(OWN_MOUNT, dir=HOME.parent)))
        if kind == "xfs":
            subprocess.run(["truncate", "--size=4G", work / "file"], check=True)
            subprocess.run(["mkfs.xfs", "-q", work / "file"], check=True)
            source, options = work / "file", ["-o", "loop"]
        else:
            folders = [
                f"{name}dir={tempfile.mkdtemp(dir=work)}" for name in ("lower", "upper", "work")
            ]
            source, options = "overlay", ["-t", "overlay", "-o", ",".join(folders)]
        disk = stack.enter_context(mounted(source, work / "disk", *options))
        own = Cloche("container", {"CLOCHE_HOME": str(disk / "home")})
        stack.enter_context(monkeypatch.context()).chdir(disk)

        bring(own, layout("image", [*busybox(), entry("a/old")], [entry("a/.wh..wh..opq")]))
        build(own, "app", "FROM image\nRUN echo new > /a/new; rm /bin/stat")
        assert sh(own, "app", "ls /a /bin/stat 2>&-; touch /a/x", "--writable") == "/a:\nnew\n"
        assert sh(own, "image", "ls /a; stat -c %n /bin/stat") == "/bin/stat\n"
        assert (len(layers_of("app")) == 1) == (kind == "overlay")


def test_large_snapshots_are_bounded_over_all_templates(at_home):
    cloche = at_home(Cloche("gvisor"))
    bring(cloche, layout("image", busybox()))
    fill = "--warm-up=busybox head -c 6000000 /dev/urandom > /tmp/large"
    env = {"CLOCHE_SNAPSHOT_BUDGET": "16M"}

    def have_snapshots():
        return {path.parts[2] for path in Path().glob("home/templates/*/snapshots/*")}

    def run(name):
        words = [f"--template={name}", "--", "stat", "-c%s", "/tmp/large"]
        assert output_of(cloche.json(*words, env=env)) == "6000000\n"

    for name in "abc":
        build(cloche, name, f"FROM image\nENV NAME={name}", fill)
    for name in "abac":
        run(name)
    assert have_snapshots() == {"a", "c"}
    run("b")
    assert have_snapshots() == {"b", "c"}
    refused = cloche.json("--template=a", "--", "true", env={"CLOCHE_SNAPSHOT_BUDGET": "lots"})
    assert "CLOCHE_SNAPSHOT_BUDGET: " in refused["error"]
