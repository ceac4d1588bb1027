"""The forms in which images come: archives, lists of images, and references with digests."""

import hashlib
import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from images import ARCHITECTURE, OCI, bring, entry, fail, layout, root_of

NAME = "org.opencontainers.image.ref.name"


def listed(path, mark, system="linux", architecture=ARCHITECTURE, name=None, **platform):
    """Adds an image's blobs to the layout at `path`, and returns its line for an index."""
    single = Path(
        layout(f"single-{mark}", [entry("mark", mark.encode())], architecture=architecture)
    )
    shutil.copytree(single, path, dirs_exist_ok=True)
    (line,) = json.loads((single / "index.json").read_text())["manifests"]
    line["platform"] = {"os": system, "architecture": architecture, **platform}
    return line | {"annotations": {NAME: name} if name else {}}


def write_index(path, lines, nested=False):
    text = json.dumps({"schemaVersion": 2, "mediaType": f"{OCI}.index.v1+json", "manifests": lines})
    digest = hashlib.sha256(text.encode()).hexdigest()
    if not nested:
        return Path(path, "index.json").write_text(text)
    Path(path, "blobs/sha256", digest).write_text(text)
    line = {"mediaType": f"{OCI}.index.v1+json", "digest": f"sha256:{digest}", "size": len(text)}
    return write_index(path, [line])


def mark_of(cloche, source):
    bring(cloche, source, "--name=image")
    return (root_of("image") / "mark").read_text()


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("oci", "app.tar"),
        ("oci", "app.oci.tar.xz"),
        ("docker", "app.tgz"),
        ("docker", "app.tar.zst"),
    ],
)
def test_an_archive_is_known_by_its_contents(own, kind, name):
    folder = layout("layout", [entry("mark", b"1")])
    if kind == "docker":
        copy = ["skopeo", "copy", "--quiet", "oci:layout", "docker-archive:saved:some/thing:1"]
        subprocess.run(copy, check=True)
        Path(folder := "unpacked").mkdir()
        subprocess.run(["tar", "-xf", "saved", "-C", folder], check=True)
    subprocess.run(["tar", "-caf", name, "-C", folder, "."], check=True)
    bring(own, name)
    assert (root_of("app") / "mark").read_text() == "1"


def test_what_is_no_image_is_named_as_such(own):
    Path("text").write_text("FROM base\n" * 200)
    subprocess.run(["tar", "-cf", "plain.tar", "text"], check=True)
    assert "read it as a tar archive" in fail(own, "template", "import", "text")
    assert "neither an OCI layout nor" in fail(own, "template", "import", "plain.tar")
    Path("empty").mkdir()
    assert "it is no OCI layout" in fail(own, "template", "import", "empty/")


@pytest.mark.parametrize("nested", [False, True], ids=["flat", "nested"])
def test_the_image_for_this_host_is_taken(own, nested):
    others = [
        listed("all", "other", architecture="s390x"),
        listed("all", "note", "unknown", "unknown"),
    ]
    write_index("all", [*others, listed("all", "ours")], nested)
    assert mark_of(own, "all") == "ours"
    write_index("all", others, nested)
    assert "no image" in fail(own, "template", "import", "all")


def test_one_of_several_images_must_be_named(own):
    lines = [listed("all", name, name=name) for name in ("one", "two")]
    write_index("all", lines)
    subprocess.run(["tar", "-czf", "all.tgz", "-C", "all", "."], check=True)
    assert f"it has one (linux/{ARCHITECTURE}), two" in fail(own, "template", "import", "all.tgz")
    assert "no such image" in fail(own, "template", "import", "oci:all:three")
    assert mark_of(own, "oci-archive:all.tgz:two") == "two"
    assert mark_of(own, f"oci:all:two@{lines[0]['digest']}") == "one"


def test_a_digest_wins_over_a_tag(own, world, registry):
    own = world.host(replace(own, env=own.env | registry.logins))
    lines = [listed("all", "other", architecture="s390x"), listed("all", "pinned")]
    write_index("all", lines, nested=True)
    registry.push("all", "app:v1", "--all")
    registry.push(layout("moved", [entry("mark", b"moved")]), "app:v1")
    digest = json.loads(Path("all/index.json").read_text())["manifests"][0]["digest"]
    assert mark_of(own, f"api.test:5000/app:v1@{digest}") == "pinned"
    assert mark_of(own, "api.test:5000/app:v1") == "moved"
    unknown = f"api.test:5000/app:v1@sha256:{'0' * 64}"
    assert "manifest unknown" in fail(own, "template", "import", unknown)
