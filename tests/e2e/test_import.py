"""cloche template import: the three kinds of source, and what a hostile image cannot do."""

import json
import os
import subprocess
import tarfile
from pathlib import Path

import pytest
from harness import FIRST_JAIL_ID, Cloche, output_of, wait_until
from images import bring, busybox, entry, fail, folder, hard_link, layout, root_of, succeed, symlink

ACCOUNTS = [
    entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1234:77::/srv:/bin/sh\n"),
    entry("etc/group", b"root:x:0:\nstaff:x:77:\nextra:x:88:app\n"),
]


def sh(cloche, script, *flags):
    return cloche.json("--template=image", *flags, "--", "sh", "-c", script)


def files_of(name="image"):
    root = root_of(name)
    return {str(path.relative_to(root)) for path in root.rglob("*")}


@pytest.mark.contract
def test_one_image_runs_on_every_tier_with_its_env_user_and_workdir(cloche, at_home):
    cloche = at_home(cloche)
    seeds = [entry("home/user/seed", b"seeded\n"), entry("home/user/given", b"old\n", uid=1234)]
    config = {"Env": ["PATH=/bin", "GREETING=a b"], "User": "app", "WorkingDir": "/srv"}
    bring(cloche, layout("image", [*busybox(), *ACCOUNTS, folder("srv"), *seeds], **config))
    Path("given").write_text("new\n")

    script = """id; pwd; echo $GREETING $HOME; cd /home/user; cat seed given
        touch made; touch /bin/x 2>&- || echo no"""
    result = sh(cloche, script, "--in=given", "--out=out")
    lines = [
        "uid=1234(app) gid=77(staff) groups=77(staff),88(extra)",
        "/srv",
        "a b /srv",
        "seeded",
        "new",
        "no",
    ]
    assert output_of(result).splitlines() == lines
    assert os.listdir("out") == ["made"]
    assert (
        output_of(sh(cloche, "id -u; touch /bin/x; cat /home/user/seed", "--writable"))
        == "0\nseeded\n"
    )


@pytest.mark.contract
def test_image_with_no_shell_and_no_accounts(cloche, at_home):
    cloche = at_home(cloche)
    bring(cloche, layout("image", busybox("id")))
    assert output_of(cloche.json("--template=image", "--", "id")).startswith(
        "uid=1000(user) gid=1000(user)"
    )
    assert sh(cloche, "true")["exit_code"] == 127


def test_root_as_user_gets_a_system_within_the_disk_limit(own):
    bring(own, layout("image", busybox(), User="0"))
    result = sh(own, "id -u; busybox dd if=/dev/zero of=/big bs=1M count=8", "--disk=4M")
    assert (result["stdout"], result["limits_reached"]) == ("0\n", ["disk"])


def test_docker_archive_gives_the_same_files(own):
    bring(own, layout("image", busybox(), [entry("mark", b"1")]))
    subprocess.run(
        ["skopeo", "copy", "--quiet", "oci:image", "docker-archive:saved.tar:some/thing:1"],
        check=True,
    )
    os.rename("saved.tar", "My:App.tar")
    bring(own, "My:App.tar")
    assert "mark" in files_of("my-app")
    assert files_of("my-app") == files_of()


def test_registry_with_skopeos_logins(own, world, registry):
    own = world.host(own)
    registry.push(layout("image", busybox(), [entry("mark", b"pulled\n")]), "team/app:v1")
    words = ["template", "import", "--isolation=container", "api.test:5000/team/app:v1"]
    assert "authentication required" in fail(own, *words)
    succeed(own, *words, env=registry.logins)
    assert output_of(own.json("--template=app-v1", "--", "cat", "/mark")) == "pulled\n"
    assert "manifest unknown" in fail(
        own, "template", "import", "api.test:5000/team/app:v2", env=registry.logins
    )


def test_whiteouts_hide_only_what_lower_layers_have(own):
    lower = [
        entry(name)
        for name in ("a/gone", "a/kept", "b/old", "b/sub/old", "c/tree/deep", "was-file")
    ]
    upper = [
        entry("a/.wh.gone"),
        entry("b/sub/new"),
        entry("b/.wh..wh..opq"),
        entry("b/later"),
        entry("c/.wh.tree"),
        entry("own"),
        entry(".wh.own"),
        folder("was-file"),
    ]
    bring(own, layout("image", lower, upper))
    found = {name for name in files_of() if name[:2] in ("a/", "b/", "c/", "ow") or ".wh." in name}
    assert found == {"a/kept", "b/sub", "b/sub/new", "b/later", "own"}
    assert (root_of("image") / "was-file").is_dir()


def test_links_owners_and_names_within_the_image_are_kept(own):
    decomposed = "cafe\u0301"
    layers = [symlink("lib", "usr/lib"), entry("su", b"1", mode=0o4755, uid=5, gid=1 << 20)]
    bring(
        own,
        layout("image", layers, [entry("lib/x", b"x"), hard_link("y", "lib/x"), entry(decomposed)]),
    )
    root = root_of("image")
    assert (root / "y").samefile(root / "usr/lib/x")
    info = (root / "su").stat()
    assert (info.st_mode & 0o7777, info.st_uid, info.st_gid) == (
        0o4755,
        FIRST_JAIL_ID + 5,
        FIRST_JAIL_ID + 65534,
    )
    assert decomposed in os.listdir(root)


def test_nothing_in_a_layer_reaches_outside_the_image(own, tmp_path):
    canary = tmp_path / "canary"
    canary.mkdir()
    (canary / "file").write_text("safe")
    for path, mode in (canary, 0o777), (canary / "file", 0o666):
        path.chmod(mode)
    inside = str(canary).lstrip("/")
    hostile = [
        entry(f"{canary}/absolute"),
        symlink("out", canary),
        entry("out/through"),
        symlink("up", "../" * 30 + inside),
        entry("up/climbed"),
        symlink("victim", canary / "file"),
        entry("victim", b"overwritten"),
        entry("device", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("fifo", type=tarfile.FIFOTYPE),
        *(symlink(name, canary) for name in ("dev", "proc", "var/tmp", ".cloche", "etc/hosts")),
    ]
    bring(
        own,
        layout(
            "image",
            busybox(),
            hostile,
            [entry("out/.wh.file"), entry("up/.wh..wh..opq"), entry("up/last")],
        ),
    )
    assert f"{inside}/last" in files_of()
    assert not {"device", "fifo"} & files_of()
    assert output_of(sh(own, "cat /victim")) == "overwritten"

    for number, (bad, words) in enumerate(
        [
            (entry("../escape"), "may not hold '..'"),
            (hard_link("stolen", canary / "file"), "No such file"),
            (entry("a/.wh..."), "names no file"),
            (entry("/".join(["d"] * 200)), "nested too deeply"),
        ]
    ):
        assert words in fail(own, "template", "import", layout(f"bad{number}", [bad]))
    assert [(path.name, path.read_text()) for path in canary.iterdir()] == [("file", "safe")]
    assert (len(os.listdir("home/images")), os.listdir("home/templates")) == (1, ["image"])


def test_wrong_digest_is_refused(own):
    layout("image", [entry("mark", b"one")])
    other = Path(layout("other", [entry("mark", b"two")]))
    (real, forged) = (
        next(b for b in Path(p, "blobs/sha256").iterdir() if b.read_bytes()[:2] == b"\x1f\x8b")
        for p in ("image", other)
    )
    real.write_bytes(forged.read_bytes())
    assert "digest" in fail(own, "template", "import", "image").lower()
    bring(own, "other")


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([[entry(name, bytes(3 << 20))] for name in "ab"], "more bytes"),
        ([[entry(f"f{n}") for n in range(1100)]], "more files"),
    ],
    ids=["bytes", "files"],
)
def test_expansion_is_bounded_over_all_layers(own, layers, words):
    assert words in fail(own, "template", "import", "--max-size=5M", layout("image", *layers))
    assert os.listdir("home/images") == []
    bring(own, "image", "--max-size=20M")


def test_what_cannot_run_gets_no_name(own):
    assert "is for linux/s390x" in fail(
        own, "template", "import", layout("a", [], architecture="s390x")
    )
    assert "no user 'ghost'" in fail(own, "template", "import", layout("b", [], User="ghost"))
    assert "one of Cloche's own" in fail(own, "template", "import", "--name=base", "b")
    assert "is no file or folder here" in fail(own, "template", "import", "./missing.tar")
    assert os.listdir("home/images") == []


def test_rm_refuses_a_template_in_use_and_gc_frees_a_replaced_one(own):
    bring(own, layout("image", busybox()))
    with own.start("--template=image", "--", "sh", "-c", "echo up; sleep 600") as process:
        assert process.stdout.readline() == b"up\n"
        assert "is in use" in fail(own, "template", "rm", "image")
        bring(own, layout("second", busybox(), [entry("mark")]), "--name=image")
        assert "images removed: 0" in succeed(own, "gc")
    wait_until(lambda: "images removed: 1" in succeed(own, "gc"), "the old image to be free")
    (listed,) = json.loads(own.command("template", "ls", "--json").stdout)["templates"]
    assert os.listdir("home/images") == [listed["image"]]


def test_workdir_cannot_be_a_descriptor_of_the_agent(at_home):
    cloche = at_home(Cloche("gvisor"))
    bring(cloche, layout("image", [*busybox(), symlink("srv", "/bin")], WorkingDir="/srv"))
    assert output_of(sh(cloche, "pwd")) == "/bin\n"

    for fd in range(4, 10):
        bring(cloche, layout(f"fd-{fd}", busybox(), WorkingDir=f"/proc/self/fd/{fd}"))
        result = cloche.json(f"--template=fd-{fd}", "--cold", "--writable", "--", "ls")
        assert result["exit_code"] == 0 or "confine a process" in result["error"]
        assert "pids.max" not in result.get("stdout", "")
