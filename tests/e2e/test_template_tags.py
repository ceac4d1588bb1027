"""Tags, builds and lists of templates, and the queue of builds, as SDKs and harnesses use them."""

import json
import operator
import shutil
import uuid
from pathlib import Path

import pytest
from e2b import (
    BuildException,
    RateLimitException,
    Sandbox,
    SandboxException,
    Template,
    TemplateException,
)
from e2b.template.types import TemplateBuildStatus
from harness import output_of, wait_until
from images import bring, busybox, fail, layout, succeed
from service import Service

HARBOR_WAITS = "maximum number of concurrent"


@pytest.fixture
def serve_small(own, monkeypatch):
    """A server with a state folder of its own, in which `base` is only busybox."""
    bring(own, layout("image", busybox()))
    home = Path(own.env["CLOCHE_HOME"])
    (home / "templates/base").symlink_to((home / "templates/image").readlink())
    return lambda *flags: Service(own, home, monkeypatch, flags, operator.call)


@pytest.fixture
def small(serve_small):
    with serve_small() as service:
        yield service


def saying(word):
    return Template().from_template("image").run_cmd(f"echo {word} > word")


def word_of(reference, **options):
    with Sandbox.create(reference, **options) as sandbox:
        return sandbox.files.read("word").strip()


def tags_of(name, **options):
    return {each.tag: each.build_id for each in Template.get_tags(name, **options)}


def listed(service):
    entries = json.loads(service.output("template", "ls", "--json"))["templates"]
    return {entry["name"]: entry for entry in entries}


def drain(pages):
    return [pages.next_items() for _ in iter(lambda: pages.has_next, False)]


def start(service, name, command="sleep 600", **key):
    """The answer to a build's start, with its id."""
    build = service.request("POST", "/v3/templates", {"name": name}, **key)[1]
    path = f"/v2/templates/{build['templateID']}/builds/{build['buildID']}"
    body = {"fromTemplate": "image", "steps": [{"type": "RUN", "args": [command]}]}
    status, answer = service.request("POST", path, body, **key)
    return status, answer.get("message", build["buildID"])


def test_tags_and_builds_name_images_through_a_restart_and_gc(small):
    first = Template.build(saying("one"), "App:V1.0", tags=["stable"], memory_mb=512)
    assert (first.template_id, first.tags) == ("app", ["v1.0", "stable"])
    assert [Template.exists(name) for name in ("app", "app:v1.0", "app:default", "app:v2")] == [
        True,
        True,
        False,
        False,
    ]
    with pytest.raises(SandboxException, match="'default' does not exist"):
        Sandbox.create("app")

    second = Template.build(saying("two"), "app")
    assigned = Template.assign_tags("app:default", ["stable", "Latest"])
    assert (assigned.build_id, assigned.tags) == (second.build_id, ["stable", "latest"])
    Template.remove_tags("app", "v1.0")
    small.stop()
    succeed(small.cloche, "gc")
    small.start()

    assert tags_of("app") == dict.fromkeys(["default", "stable", "latest"], second.build_id)
    old = f"app:{first.build_id}"
    assert [word_of(name) for name in ("app", "app:default", "APP:stable")] == ["two"] * 3
    assert Template.exists(old)
    assert Template.get_build_status(first).status == TemplateBuildStatus.READY
    with Sandbox.create(old) as sandbox:
        info = sandbox.get_info()
        assert (info.template_id, info.memory_mb) == ("app", 512)
    Template.build(Template().from_template(old), "child")
    assert word_of("child") == "one"
    assert output_of(small.cloche.json(f"--template={old}", "--", "cat", "word")) == "one\n"

    entries = listed(small)
    assert {"app", "app:stable", "app:latest", old} == {n for n in entries if n.startswith("app")}
    assert entries["app:stable"]["build"] == second.build_id
    small.output("template", "rm", "app:latest", old)
    assert (set(tags_of("app")), Template.exists(old)) == ({"default", "stable"}, False)
    assert (Template.delete("app"), Template.delete("app")) == (True, False)
    assert not (small.home / "images" / entries["app"]["image"]).exists()
    assert word_of("child") == "one"


def test_names_are_each_owners_own_and_bad_ones_are_refused(small):
    other = {"api_key": small.output("key", "create", "other")}
    longest = "Task__" + "x" * 122
    theirs = Template.build(saying("theirs"), "app:v1", **other)
    Template.build(saying("mine"), "other.app:v1")
    Template.build(saying("theirs"), f"{longest}:{'t' * 128}", **other)
    assert (word_of("app:v1", **other), word_of("other.app:v1")) == ("theirs", "mine")
    assert word_of(f"{longest}:{'t' * 128}", **other) == "theirs"
    assert [each.names for each in Template.list().next_items()] == [["other.app"]]

    for call in (
        lambda: Template.get_tags("app"),
        lambda: Template.assign_tags("app:v1", "stolen"),
        lambda: Template.remove_tags("app", "v1"),
        lambda: Sandbox.create(f"app:{theirs.build_id}"),
    ):
        with pytest.raises(SandboxException, match="not found") as refusal:
            call()
        assert refusal.value.status_code == 404
    assert not Template.delete("app")
    assert "another owner's" in fail(
        small.cloche, "template", "import", "--isolation=container", "--name=other.app", "image"
    )
    assert tags_of("app", **other) == {"v1": theirs.build_id}

    for name in "", ":v1", "app:", "a b", "../app", "app:a:b", longest + "x", f"a:{uuid.uuid4()}":
        assert small.request("POST", "/v3/templates", {"name": name})[0] == 400, name
    for tag in ":v2", "app:", "a,b", str(uuid.uuid4()):
        with pytest.raises(TemplateException, match=r"^400"):
            Template.assign_tags("other.app:v1", tag)
    with pytest.raises(TemplateException, match="cannot be removed"):
        Template.remove_tags("other.app", "default")
    with pytest.raises(TemplateException, match="operator's templates"):
        Template.assign_tags("image", "mine")
    with pytest.raises(BuildException, match='"maxCpuCount"'):
        Template.build(saying("x"), "grows", max_cpu_count=2)


def test_no_owner_gets_anothers_cached_step(small):
    other = {"api_key": small.output("key", "create", "other")}
    drawing = saying("$(cat /proc/sys/kernel/random/uuid)")
    for name, options in ("first", {}), ("again", {}), ("theirs", other):
        Template.build(drawing, name, **options)
    assert word_of("first") == word_of("again") != word_of("theirs", **other)


def test_lists_info_and_builds_have_pages(small):
    ready = Template.build(saying("one"), "app", cpu_count=1, memory_mb=256)
    tagged = Template.build(saying("one"), "app:v2")
    with pytest.raises(BuildException, match="exit status 7"):
        Template.build(saying("one").run_cmd("exit 7"), "app")
    assert word_of("app") == "one"

    info = Template.get_info("app")
    assert (info.build_status, info.build_count, info.spawn_count) == ("error", 3, 1)
    assert (info.default_build.build_id, info.default_build.memory_mb) == (ready.build_id, 256)
    assert (info.public, Template.get_info("base").is_default) == (False, True)
    pages = drain(Template.list_builds("app", limit=2))
    assert [[(each.status, each.tags) for each in page] for page in pages] == [
        [("error", []), ("ready", ["v2"])],
        [("ready", ["default"])],
    ]
    (only,) = Template.list_builds("app", tags=["v2", "other"]).next_items()
    assert only.build_id == tagged.build_id
    assert len(Template.list_builds("app", statuses=[TemplateBuildStatus.READY]).next_items()) == 2
    assert len(small.request("GET", "/templates/app")[1]["builds"]) == 3

    names = [f"copy-{number:04}" for number in range(2000)]
    for name in names:
        shutil.copy(small.home / "templates/app", small.home / "templates" / name)
    Template.build(saying("one"), "one-more")
    pages = Template.list(limit=3)
    assert [[each.template_id for each in pages.next_items()] for _ in range(2)] == [
        ["app", *names[:2]],
        names[2:5],
    ]
    (last,) = drain(Template.list(limit=2, next_token=names[-2]))
    assert [each.template_id for each in last] == [names[-1], "one-more"]

    # With so many, only one removal in twenty reads them all.
    for name in "first", "second":
        Template.build(saying(name), name)
    tables = [
        json.loads((small.home / "templates" / name).read_text()) for name in ("first", "second")
    ]
    images = [small.home / "images" / table["builds"][0]["image"] for table in tables]
    assert Template.delete("first") and Template.delete("second")
    assert [image.exists() for image in images] == [False, True]
    succeed(small.cloche, "gc")
    assert not images[1].exists()


def test_a_tag_shows_its_build_from_the_start_as_harbor_expects(small):
    with pytest.raises(TemplateException) as refusal:
        Template.get_tags("task")
    assert refusal.value.status_code == 404
    status, build = start(small, "task:c1")
    assert (status, tags_of("task"), Template.exists("task")) == (202, {"c1": build}, True)
    assert start(small, "task:c1")[0] == 409
    assert tags_of("task") == {"c1": build}
    with pytest.raises(SandboxException, match=r"^404.*does not exist"):
        Sandbox.create(f"task:{build}")
    assert small.request("DELETE", "/templates/task")[0] == 409

    # Without a tag, a client has no way to follow another's build.
    assert [start(small, "plain")[0] for _ in range(2)] == [202, 202]
    assert not Template.exists("plain")


def test_a_slow_build_does_not_take_its_tag_from_a_later_one(small):
    slow = small.request("POST", "/v3/templates", {"name": "app:v1"})[1]["buildID"]
    later = Template.build(saying("later"), "app:v1")
    small.request("POST", f"/v2/templates/app/builds/{slow}", {"fromTemplate": "image"})
    wait_until(lambda: Template.exists(f"app:{slow}"), "the build")
    wait_until(lambda: tags_of("app") == {"v1": later.build_id}, "the build's end")


def test_builds_wait_for_room_and_owners_take_turns(serve_small):
    with serve_small("--max-sandboxes=1") as service:
        other = {"X_API_Key": service.output("key", "create", "other")}
        filler = Sandbox.create("image")
        with pytest.raises(RateLimitException, match=HARBOR_WAITS):
            Sandbox.create("image")
        names = ["a", "b", "c"]
        builds = [start(service, name, "true") for name in names]
        builds.append(start(service, "d", "true", **other))
        assert [status for status, _ in builds] == [202] * 4
        report = service.request("GET", f"/templates/a/builds/{builds[0][1]}/status")[1]
        assert (report["status"], HARBOR_WAITS in report["logEntries"][0]["message"]) == (
            "building",
            True,
        )

        filler.kill()
        entries = [service.home / "templates" / name for name in (*names, "other.d")]
        wait_until(lambda: all(entry.exists() for entry in entries), "the builds")
        entries.sort(key=lambda entry: entry.stat().st_mtime_ns)
        assert [entry.name for entry in entries] == ["a", "other.d", "b", "c"]


def test_every_kind_of_full_server_makes_harbor_wait(serve_small):
    with serve_small("--min-free-memory=1000000G") as service:
        with pytest.raises(RateLimitException, match=f"{HARBOR_WAITS}.*short of memory"):
            Sandbox.create("image")
        answers = [start(service, f"task-{number}") for number in range(257)]
        assert [status for status, _ in answers] == [202] * 256 + [429]
        assert HARBOR_WAITS in answers[-1][1]
        assert start(service, "task", X_API_Key=service.output("key", "create", "other"))[0] == 202


def test_many_templates_of_the_operator_get_no_pools(serve_small):
    service = serve_small()
    for number in range(20):
        (service.home / f"templates/a{number}").symlink_to(
            (service.home / "templates/base").readlink()
        )
    with service.cloche.background("serve", "--isolation=container"):
        pools = wait_until(service.cloche.status, "the server")["pools"]
    assert [pool["template"] for pool in pools] == ["base"]


def test_operator_tags_from_the_command_line(own):
    for name, word in ("app:v1", "one"), ("app", "two"):
        source = layout(word, busybox(), Env=[f"WORD={word}"])
        bring(own, source, f"--name={name}")
    for name, word in ("app:v1", "one\n"), ("app", "two\n"), ("app:default", "two\n"):
        assert output_of(own.json(f"--template={name}", "--", "sh", "-c", "echo $WORD")) == word
    assert "'v2' does not exist" in fail(own, "template", "rm", "app:v2")
    assert "Cloche's own" in fail(own, "template", "import", "--name=base:v1", source)
    succeed(own, "template", "rm", "app:v1")
    assert len(list(Path("home/images").iterdir())) == 1

    entry = Path("home/templates/app")
    entry.write_text(entry.read_text().replace('"version": 1', '"version": 2'))
    assert "format version 2" in fail(own, "gc")
    assert len(list(Path("home/images").iterdir())) == 1
