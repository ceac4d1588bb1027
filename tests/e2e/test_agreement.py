"""What the server says is what is so, also when a step fails or a name is ambiguous."""

import json
import os
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import pytest
from e2b import BuildException, Sandbox, Template
from harness import policy_file, statuses, wait_until
from images import fail, succeed
from service import note_of, with_note

pytestmark = pytest.mark.quick


@pytest.fixture
def plain(serve, container):
    return serve(container)


@contextmanager
def unreadable(service, table):
    with closing(sqlite3.connect(service.home / "state.db", isolation_level=None)) as db:
        db.execute(f"ALTER TABLE {table} RENAME TO away")
        try:
            yield
        finally:
            db.execute(f"ALTER TABLE away RENAME TO {table}")


def test_failed_read_is_never_taken_for_a_missing_row(plain):
    sandbox = with_note(plain)
    plain.output("snapshot", "--name=kept", sandbox)
    inside = {"E2b_Sandbox_Id": sandbox}
    requests = {
        "sandboxes": [
            lambda: plain.request("GET", f"/sandboxes/{sandbox}"),
            lambda: plain.request("DELETE", f"/sandboxes/{sandbox}"),
            lambda: plain.request("GET", "/health", **inside),
            lambda: plain.request("POST", "/sandboxes", {}),
            lambda: plain.request("GET", "/metrics"),
        ],
        "snapshots": [
            lambda: plain.request("POST", "/sandboxes", {"templateID": "kept"}),
            lambda: plain.request("DELETE", "/templates/kept"),
            lambda: plain.request("POST", f"/cloche/v1/sandboxes/{sandbox}/rollback", {}),
        ],
        "keys": [lambda: plain.request("GET", "/sandboxes")],
    }
    for table, each in requests.items():
        with unreadable(plain, table):
            answers = [request() for request in each]
        assert [status for status, _ in answers] == [500] * len(each), answers
        assert all("state.db" in answer["message"] for _, answer in answers)
    assert plain.request("GET", f"/sandboxes/{'0' * 20}")[0] == 404
    assert note_of(plain, sandbox) == note_of(plain, plain.output("create", "kept")) == "kept"


def test_damaged_record_is_refused_and_nothing_is_lost(plain):
    damaged, other = with_note(plain), with_note(plain)
    plain.output("pause", damaged)

    def restart_with(auto_pause):
        plain.stop()
        with closing(sqlite3.connect(plain.home / "state.db")) as db, db:
            change = "UPDATE sandboxes SET doc = json_set(doc, '$.auto_pause', json(?))"
            db.execute(f"{change} WHERE id = ?", (json.dumps(auto_pause), damaged))
        plain.start()

    restart_with("maybe")
    status, answer = plain.request("GET", f"/sandboxes/{damaged}")
    assert status == 500
    assert '"auto_pause" must be true or false' in answer["message"]
    assert [each["sandboxID"] for each in plain.request("GET", "/v2/sandboxes")[1]] == [other]
    assert note_of(plain, other) == "kept"
    restart_with(False)
    assert note_of(plain, damaged) == "kept"


def test_record_shows_the_network_that_is_in_force(serve, container, world):
    service = serve(world.host(container), inside=world.inside)
    wide = {"allowOut": ["api.test"]}
    sandbox = service.request("POST", "/sandboxes", {"network": wide})[1]["sandboxID"]

    def shown_and_reached():
        shown = service.request("GET", f"/sandboxes/{sandbox}")[1]["network"].get("allowOut")
        curl = ["curl", "-s", "-o/dev/null", "-w%{http_code}", "api.test"]
        return shown, service.output("exec", sandbox, *curl)

    (keeper,) = service.home.glob("live/*")
    away = keeper.rename(service.home / "away")
    keeper.symlink_to(keeper.name)  # out of reach, but not gone
    try:
        assert service.request("PUT", f"/sandboxes/{sandbox}/network", {"allowOut": []})[0] == 500
    finally:
        away.replace(keeper)
    assert shown_and_reached() == (["api.test"], "200")
    assert service.request("PUT", f"/sandboxes/{sandbox}/network", {"allowOut": []})[0] == 204
    assert shown_and_reached() == ([], "403")


def test_frozen_sandbox_stays_frozen_if_a_drain_cannot_save_it(serve, container):
    service = serve(container, "--on-stop=pause")
    sandbox = with_note(service)
    name = f"tick{os.getpid()}"
    script = f"cp /bin/sleep {name}; ./{name} 600 >/dev/null 2>&1 &"
    service.output("exec", sandbox, "sh", "-c", script)

    def states():
        return [each["State"][0] for each in statuses().values() if each["Name"] == [name]]

    wait_until(lambda: states() == ["S"], "the process")
    service.output("pause", sandbox)
    saved = (service.home / "templates/base").resolve() / "saved"
    if saved.exists():
        saved.rmdir()
    saved.touch()  # where the folder would go
    try:
        service.stop()
    finally:
        saved.unlink()
    wait_until(lambda: states() == ["T"], "the process to be stopped", 10)
    service.flags = []
    service.start()
    assert json.loads(service.output("ls", "--json"))[0]["state"] == "paused"
    assert (note_of(service, sandbox), states()) == ("kept", ["S"])


def test_name_means_the_same_to_create_and_to_run(plain):
    plain.output("snapshot", "--name=app", with_note(plain))
    other = plain.output("key", "create", "other")
    theirs = Sandbox.create(api_key=other)
    theirs.files.write("note", "theirs")
    theirs.create_snapshot(name="app")
    with pytest.raises(BuildException, match="a snapshot is named 'app'"):
        Template.build(Template().from_base_image(), "app")
    assert note_of(plain, plain.output("create", "app")) == "kept"

    Path("Dockerfile").write_text("FROM base\nRUN echo built > /home/user/note")
    succeed(plain.cloche, "template", "build", "--file=Dockerfile", "--isolation=container", "app")
    try:
        assert note_of(plain, plain.output("create", "app")) == "built"
        assert plain.cloche.run("--template=app", "--", "cat", "note").stdout == b"built\n"
        assert Sandbox.create("app", api_key=other).files.read("note") == "theirs"
        assert "a template's name" in fail(
            plain.cloche, "snapshot", "--name=app", theirs.sandbox_id
        )
    finally:
        for each in json.loads(plain.output("ls", "--json")):
            plain.output("rm", each["sandboxID"])
        Sandbox.delete_snapshot("app", api_key=other)
        succeed(plain.cloche, "template", "rm", "app")


def test_tags_route_deletes_no_template(plain):
    plain.output("snapshot", "--name=tags", with_note(plain))
    status, answer = plain.request("DELETE", "/templates/tags", {"name": "a", "tags": ["v1"]})
    assert (status, "'a' was not found" in answer["message"]) == (404, True)
    assert note_of(plain, plain.output("create", "tags")) == "kept"
    plain.output("rm", "--snapshots", "tags")
    assert plain.output("ls", "--json", "--snapshots") == "[]"


def test_granted_secret_is_never_dropped_in_silence(plain):
    secrets = [{"name": "TOKEN", "host": "api.test"}]
    task = plain.output("task", "create", "--prompt=p", policy_file(secrets=secrets))
    assert "$TOKEN is not set" in fail(plain.cloche, "create", f"--task={task}")
    status, answer = plain.request("POST", "/sandboxes", {"metadata": {"cloche_task": task}})
    assert (status, "grants the secret TOKEN" in answer["message"]) == (400, True)

    without = policy_file(secrets=[])
    child = plain.output("task", "create", "--prompt=p", f"--parent={task}", without)
    assert note_of(plain, with_note(plain, f"--task={child}")) == "kept"


def test_older_sdks_send_a_sandboxs_headers_to_the_control_plane(plain):
    sandbox = with_note(plain)
    headers = {"E2b_Sandbox_Id": sandbox, "E2b_Sandbox_Port": "49983"}
    connect = ("POST", f"/sandboxes/{sandbox}/connect", {"timeout": 300})
    assert plain.request(*connect, **headers)[0] == 200
    assert plain.request(*connect, **headers, X_API_Key="e2b_guess")[0] == 401
    # An application may have such a path of its own.
    assert plain.request(*connect, **headers | {"E2b_Sandbox_Port": "8000"})[0] == 502


def test_older_sdks_name_a_connected_sandbox_by_its_token_alone(plain):
    def stat(token):
        route = "/filesystem.Filesystem/Stat"
        return plain.request("POST", route, {"path": "note"}, X_API_Key=None, X_Access_Token=token)

    noted, empty = (
        plain.request("POST", f"/sandboxes/{sandbox}/connect", {"timeout": 300})[1]
        for sandbox in (with_note(plain), plain.output("create", "base"))
    )
    assert stat(noted["envdAccessToken"])[0] == 200
    assert stat(empty["envdAccessToken"])[0] == 404
    assert [stat(token)[0] for token in (None, "guess", noted["trafficAccessToken"])] == [
        401,
        401,
        502,
    ]
