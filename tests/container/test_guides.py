"""The three guides, followed from the image as docs/container.md says, with their hosts mocked."""

import re
import shlex
from pathlib import Path

import pytest
from guides import EXAMPLES_IN_PAGES, Reader, check_coding_agent, guide, world_of_pages
from harness import PNG_MAGIC, ROOT
from podman import IMAGE, PUBLISHED, without


@pytest.fixture
def world(monkeypatch, tmp_path_factory):
    with world_of_pages(monkeypatch, tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def reader(podman, world, monkeypatch, tmp_path, tmp_path_factory):
    """The reader's `cloche` is the page's script, and its `docker` is Podman."""
    monkeypatch.chdir(tmp_path)
    scratch = tmp_path_factory.mktemp("reader")
    (script,) = re.findall(r"(#!/bin/sh\n.*?)```", (ROOT / "docs/container.md").read_text(), re.S)
    docker = f'#!/bin/sh\nexec {shlex.join(podman.from_elsewhere())} "$@"\n'
    for name, text in ("script", script), ("docker", docker):
        (scratch / name).write_text(text)
        (scratch / name).chmod(0o755)

    options = [*without(PUBLISHED, "--publish"), f"--volume={tmp_path}:{tmp_path}"]
    options += [f"--network=ns:/proc/{world.holder.pid}/ns/net", "--http-proxy=false"]
    options += [f"--volume={world.folder}/resolv.conf:/etc/resolv.conf"]
    options += [f"--volume={world.authority}:/etc/ssl/certs/ca-certificates.crt"]
    with podman.serving(*options, IMAGE):
        reader = Reader(world, "", scratch, scratch / "script")
        reader.examples_on_host = f"(?<!--code ){EXAMPLES_IN_PAGES}"
        yield reader
        reader.leave()


def test_a_coding_agent(reader, world):
    check_coding_agent(reader, world)


def test_a_data_agent(reader):
    _serve, *rest = guide("data-agent")
    reader.follow(rest)
    assert Path("regions.png").read_bytes().startswith(PNG_MAGIC)


def test_an_unknown_job(reader):
    reader.follow(guide("unknown-job"))
    assert Path("results/page.html").read_text() == "hello\n"
