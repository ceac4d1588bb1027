"""The guides and the README's Python, run as written, with default settings and the default tier.

To try an installed package and its own examples, set CLOCHE_TEST_BUILD=/usr/bin. The pages' hosts
lead to mocks, in a network namespace from which nothing leads out.
"""

from pathlib import Path

import pytest
from conftest import OWN_TEMPLATES
from guides import Reader, check_coding_agent, guide, steps_of, world_of_pages
from harness import PNG_MAGIC, ROOT
from service import own_home


@pytest.fixture(scope="module")
def home():
    with own_home(names=OWN_TEMPLATES) as home:
        yield home


@pytest.fixture
def world(monkeypatch, tmp_path_factory):
    with world_of_pages(monkeypatch, tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def reader(world, home, tmp_path_factory):
    reader = Reader(world, home, tmp_path_factory.mktemp("reader"))
    yield reader
    reader.leave()


def test_a_coding_agent(reader, world):
    check_coding_agent(reader, world)


def test_a_data_agent(reader, world):
    reader.follow(guide("data-agent"))
    assert Path("regions.png").read_bytes().startswith(PNG_MAGIC)
    assert reader.type("sudo cloche ls --json") == "[]\n"
    assert (world.queries, world.connections) == ([], [])


def test_an_unknown_job(reader, world):
    reader.follow(guide("unknown-job"))
    assert reader.left_running.finish().count("\n") == reader.lines_read
    assert Path("results/page.html").read_text() == "hello\n"
    assert world.seen() == [("GET", "example.com", "/")] * 2
    assert {name for name, _ in world.queries} == {"example.com"}


def test_the_python_in_the_readme(reader):
    serve, point_the_sdk, *_ = guide("data-agent")
    first = next((step for step in steps_of(ROOT / "README.md") if step.language == "python"), None)
    assert first and first.shown, "the README needs a python block, and a text block after it"
    reader.follow([serve, point_the_sdk, first])
