"""Reading the record: logs, events, usage and lists."""

import fcntl
import json
import os
import pty
import re
import signal
import ssl
import struct
import subprocess
import termios
import time
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

import pytest
from e2b import Sandbox
from e2b.api.client import AuthenticatedClient
from e2b.api.client.api.sandboxes import (
    get_sandboxes_metrics,
    get_sandboxes_sandbox_id_logs,
    get_v_2_sandboxes_sandbox_id_logs,
)
from e2b.api.client.models import LogLevel, LogsDirection
from harness import PATIENCE, SLOWDOWN, children_of, wait_until
from images import bring
from store import Store, free_port
from streams import Lines, answer_to, listening
from test_mcp import request as tool_call
from test_store import cluster, create, request, serve_words

HOSTILE = "x\x1b[2J\ny\u202e"
SANDBOXES = "/cloche/v1/sandboxes"
MIB = 2**20


@pytest.fixture
def plain(container, serve):
    return serve(container)


def link_to(service):
    return HTTPConnection("127.0.0.1", service.port, timeout=PATIENCE)


def events_of(service, key=None, query=""):
    return listening(link_to(service), key or service.env["E2B_API_KEY"], query)


def log_of(service, sandbox, query=""):
    status, text = service.request("GET", f"{SANDBOXES}/{sandbox}/log?{query}")
    assert status == 200, text
    return [json.loads(line) for line in text.splitlines()]


def entries_in(text):
    return [json.loads(line) for line in text.splitlines()]


@contextmanager
def local_events(cloche, *flags):
    """Returns once it is watching."""
    with cloche.background("events", *flags) as process:

        def watcher():
            return [w for monitor in children_of(process.pid) for w in children_of(monitor)]

        wait_until(watcher, "the watcher of the logs")
        yield process


def test_log_is_read_by_route_by_command_and_as_e2bs_also_after_the_end(plain):
    sandbox = Sandbox.create(metadata={"note": HOSTILE}, **plain.patient)
    name, key = sandbox.sandbox_id, plain.env["E2B_API_KEY"]
    with (
        answer_to(link_to(plain), f"{SANDBOXES}/{name}/log?follow=true", key) as answer,
        plain.cloche.background("log", name, "--follow", "--json") as local,
    ):
        followers = [Lines(answer), Lines(local.stdout)]
        sandbox.commands.run(f": '{HOSTILE}'")
        for follower in followers:
            follower.until(event="result")
        with suppress(Exception):
            sandbox.commands.run("exit 3")
        sandbox.pause()
        assert log_of(plain, name, "last=1")[0]["change"] == "paused"
        sandbox.kill()
        whole = log_of(plain, name)
        assert [follower.to_the_end() for follower in followers] == [whole, whole]
        assert local.wait(PATIENCE) == 0

    assert [entry["seq"] for entry in whole] == list(range(len(whole)))
    assert entries_in(plain.output("log", name, "--json", "--follow")) == whole
    remote = {"CLOCHE_URL": plain.url, "CLOCHE_KEY": key, "CLOCHE_HOME": "/nonexistent"}
    timeline = plain.output("log", name)
    assert plain.output("log", name, "--follow", env=remote) == timeline
    assert len(timeline.split("\n")) == len(whole) and not {"\x1b", "\u202e"} & set(timeline)
    for words in ': "exit 3"', "ended by exit, with the status 3, after ", "(cause: killed)":
        assert words in timeline

    results = [entry for entry in whole if entry["event"] == "result"]
    assert log_of(plain, name, "after=1&before=4") == whole[2:4]
    assert log_of(plain, name, "events=ask,result") == results
    assert log_of(plain, name, f"events=result&last=1&before={results[1]['seq']}") == results[:1]
    assert log_of(plain, name, "last=0") == []
    for query in "after=-1", "last=x", "follow=maybe", "follow=true&before=2":
        assert plain.request("GET", f"{SANDBOXES}/{name}/log?{query}")[0] == 400

    client = AuthenticatedClient(plain.url, key, prefix="", auth_header_name="X-API-Key")

    def newer(**query):
        logs = get_v_2_sandboxes_sandbox_id_logs.sync(name, client=client, **query).logs
        return [int(entry.fields["seq"]) for entry in logs]

    seqs, failed = [entry["seq"] for entry in whole], results[1]
    date_ms = round(datetime.fromisoformat(failed["time"]).timestamp() * 1000)
    since = [entry["seq"] for entry in whole if entry["time"] >= failed["time"]]
    assert (newer(), newer(limit=2, direction=LogsDirection.FORWARD)) == (seqs[::-1], [0, 1])
    assert newer(cursor=date_ms, direction=LogsDirection.FORWARD) == since
    assert newer(cursor=date_ms - 1) == [seq for seq in seqs[::-1] if seq not in since]
    assert newer(level=LogLevel.WARN) == [failed["seq"]]
    assert (newer(search='"exit 3"'), newer(search='"EXIT 3"')) == ([failed["command"]], [])
    first = plain.request("GET", f"/v2/sandboxes/{name}/logs?limit=3")[1]
    rest = plain.request("GET", f"/v2/sandboxes/{name}/logs?pageCursor={first['nextCursor']}")[1]
    assert [int(entry["id"]) for entry in first["logs"] + rest["logs"]] == seqs[::-1]
    older = get_sandboxes_sandbox_id_logs.sync(name, client=client, start=date_ms, limit=1)
    assert [json.loads(line.line)["seq"] for line in older.logs] == [str(since[0])]
    assert len(older.log_entries) == 1

    other = plain.output("key", "create", "other")
    for path in (
        *(f"{SANDBOXES}/{name}{rest}" for rest in ("", "/log", "/usage")),
        *(f"{version}/sandboxes/{name}/logs" for version in ("", "/v2")),
    ):
        assert [plain.request("GET", path, X_API_Key=each)[0] for each in (key, other)] == [
            200,
            404,
        ]


def test_events_come_from_every_log_and_only_to_their_owner(plain):
    other = plain.output("key", "create", "other")
    earlier = Sandbox.create(**plain.patient)
    with (
        events_of(plain) as own,
        events_of(plain, other) as others,
        events_of(plain, query=f"?sandbox={earlier.sandbox_id}") as one,
        local_events(plain.cloche, "--json") as command,
    ):
        everybodys = Lines(command.stdout)
        theirs = Sandbox.create(api_key=other, **plain.patient)
        task = plain.output("task", "create", "--prompt=p")
        joined = plain.output("create", f"--task={task}", "base")
        plain.output("exec", joined, "true")
        assert own.until(event="result")["task"] == task
        assert {entry["sandbox"] for entry in log_of(plain, joined)} == {joined}
        plain.output("rm", joined)
        plain.output("task", "rm", task)

        # This run's task is its own, and is removed as it ends.
        plain.output(
            "run", "--isolation=container", "--template=base", "--ask=a.test", "--", "true"
        )
        assert own.until(event="result")["task"] != task

        # The watcher is started again, and finds what it has missed.
        (monitor,) = children_of(plain.process.pid, "cloche-monitor")
        (watcher,) = (
            pid for pid in children_of(monitor) if "anon_inode:inotify" in descriptors_of(pid)
        )
        os.kill(watcher, signal.SIGKILL)
        earlier.commands.run("true")
        assert one.until(event="result")["sandbox"] == earlier.sandbox_id

        theirs.kill()
        earlier.kill()
        began = time.monotonic()
        plain.stop()
        assert time.monotonic() - began < 10 * plain.cloche.slowdown
        streams = [stream.to_the_end() for stream in (own, others, one)]
        everybodys.until(sandbox=earlier.sandbox_id, cause="killed")

    assert [{entry["owner"] for entry in seen} for seen in streams[:2]] == [{"default"}, {"other"}]
    assert [entry["seq"] for entry in streams[1]] == list(range(len(streams[1])))
    assert [entry["event"] for entry in streams[2]] == ["command", "result", "lifecycle"]
    assert sorted(map(json.dumps, streams[0] + streams[1])) == sorted(
        map(json.dumps, everybodys.seen)
    )


def descriptors_of(pid):
    with suppress(OSError):
        return [os.readlink(entry.path) for entry in os.scandir(f"/proc/{pid}/fd")]
    return []


def test_a_reader_that_stalls_is_told_what_it_missed_and_holds_up_nobody(plain):
    task, count = plain.output("task", "create", "--prompt=p"), 400
    key = plain.env["E2B_API_KEY"]
    with events_of(plain) as quick, answer_to(link_to(plain), "/cloche/v1/events", key) as stalled:
        with (plain.home / "tasks" / task / "log").open("a") as log:
            for seq in range(1, count + 1):
                entry = {"event": "filler", "seq": seq, "time": "9999", "text": "x" * 60_000}
                print(json.dumps(entry, separators=(",", ":")), file=log, flush=True)
                if seq % 40 == 0:
                    quick.until(seq=seq)
        assert len(quick.seen) == count
        late = Lines(stalled)
        missed = late.until(event="missed")["count"]
        assert [entry["seq"] for entry in late.seen[:-1]] == list(range(1, count - missed + 1))
    plain.output("task", "rm", task)


def on_terminal(service, columns, *words):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as output:
        assert service.cloche.command(*words, stdout=output).returncode == 0
        return screen.read(65536).decode().splitlines()


@pytest.mark.contract
def test_usage_follows_what_the_sandbox_does(service):
    sandbox = Sandbox.create(metadata={"job": HOSTILE * 9}, **service.patient)
    name = sandbox.sandbox_id

    def usage():
        sandbox.get_metrics()  # which takes a sample
        return service.request("GET", f"{SANDBOXES}/{name}")[1]["usage"]

    idle = usage()
    hog = "held = b'x' * (200 << 20); open('big', 'wb').write(held[: 50 << 20])\nwhile 1: pass"
    busy = sandbox.commands.run(f'exec python3 -c "{hog}"', background=True)

    def grown(key):
        return (usage()[key] - idle[key]) / MIB

    wait_until(lambda: 48 < grown("disk") < 55 and 195 < grown("memory") < 230, "its memory")
    busiest = wait_until(lambda: (cpus := usage()["cpus"]) > 0.15 and cpus, "its CPU time")
    (item,) = json.loads(service.output("ls", "--json"))
    assert (item["owner"], item["templateID"], item["memoryMB"]) == ("default", "base", 1024)
    assert item["command"]["text"].startswith("exec python3")
    titles, row = on_terminal(service, 80, "ls")
    assert titles.split() == [
        "ID",
        "STATE",
        "OWNER",
        "CPU",
        "MEMORY",
        "DISK",
        "METADATA",
        "COMMAND",
    ]
    assert len(row) <= 80 and "job=x" in row and "exec pyth" in row and "\x1b" not in row
    assert "while 1: pass" in service.output("ls").splitlines()[1]

    busy.kill()
    sandbox.files.remove("big")
    wait_until(lambda: grown("disk") < 5 and grown("memory") < 30, "them to be freed")
    wait_until(lambda: time.sleep(1) or usage()["cpus"] < busiest / 2, "it to rest")
    key = service.env["E2B_API_KEY"]
    client = AuthenticatedClient(service.url, key, prefix="", auth_header_name="X-API-Key")
    latest = get_sandboxes_metrics.sync(client=client, sandbox_ids=[name, "0" * 20]).sandboxes
    assert list(latest) == [name] and latest[name]["memTotal"] == 1024 * MIB

    sandbox.kill()
    history = service.request("GET", f"{SANDBOXES}/{name}/usage")[1]
    assert [point["time"] for point in history] == sorted({point["time"] for point in history})
    assert len(history) > 1


def test_list_has_pages_and_mcps_sandboxes_and_samples_come_unasked(plain):
    first, second = (plain.output("create", "base") for _ in range(2))
    with (
        events_of(plain) as events,
        plain.cloche.background(
            "mcp", "--isolation=container", "--template=base", stdin=subprocess.PIPE
        ) as mcp,
    ):
        mcp.stdin.write(tool_call(1, "run_command", command="sleep 1000").encode() + b"\n")
        mcp.stdin.flush()
        name = events.until(event="command")["sandbox"]
        plain.output("rm", second)

        def pages(query):
            found, token = [], ""
            while token is not None:
                link = link_to(plain)
                headers = {"X-API-Key": plain.env["E2B_API_KEY"]}
                link.request("GET", f"{SANDBOXES}?limit=1{query}{token}", headers=headers)
                with link.getresponse() as answer:
                    found += json.load(answer)
                    token = answer.headers["X-Next-Token"]
                link.close()
                token = token and f"&nextToken={token}"
            return found

        views = pages("")
        assert [(view["sandboxID"], view["kind"]) for view in views] == [
            (name, "mcp"),
            (first, "sandbox"),
        ]
        assert views[0]["command"]["text"] == "sleep 1000" and views[0]["usage"]["memory"] > 0
        assert [view["cause"] for view in pages("&all=true")[:3]] == [None, "killed", None]
        assert name in plain.output("ls")
        other = plain.output("key", "create", "other")
        assert plain.request("GET", SANDBOXES, X_API_Key=other) == (200, [])
        for each in name, first:
            path = f"{SANDBOXES}/{each}/usage"
            wait_until(lambda path=path: len(plain.request("GET", path)[1]) > 1, "a second sample")

        plain.stop()
        with plain.cloche.background("log", name, "--follow") as follower:
            assert b"sandbox" in follower.stdout.readline()
            mcp.kill()
            assert b'"sleep 1000"' in follower.stdout.read()
            assert follower.wait(PATIENCE) == 0
    plain.start()
    ended = {view["sandboxID"]: view["state"] for view in pages("&all=true")}
    assert (ended[name], ended[first]) == ("ended", "running")


@contextmanager
def second_node(cloche, store, gateway_port, home):
    port, second = free_port(), replace(cloche, env={"CLOCHE_HOME": str(home)})
    bring(second, Path("image"))
    with second.background(*serve_words(port)) as node:
        store.services.append({"Address": "127.0.0.1", "Port": port})
        wait_until(lambda: nodes_up(gateway_port) == 2, "the gateway to see it", 30 * SLOWDOWN)
        yield node


def secure_link(port):
    trust = ssl.create_default_context(cafile="secrets/authority.pem")
    return HTTPSConnection("localhost", port, timeout=PATIENCE, context=trust)


def nodes_up(port):
    with closing(secure_link(port)) as link:
        link.request("GET", "/metrics")
        return int(
            re.search(rb'cloche_gateway_nodes{state="up"} (\d+)', link.getresponse().read())[1]
        )


def test_a_gateway_merges_its_nodes_as_they_come_and_go(own, monkeypatch, tmp_path):
    with (
        Store().running() as store,
        cluster(own, store, monkeypatch) as (_, port),
        listening(secure_link(port), os.environ["E2B_API_KEY"]) as events,
    ):
        assert request(port, "GET", "/cloche/v1/events", **{"X-API-Key": "wrong"})[0] == 401
        names = [create(port)["sandboxID"]]
        events.until(sandbox=names[0], change="created")
        with second_node(own, store, port, tmp_path / "second"):
            try:
                while len({name[:4] for name in names}) < 2:  # which begin as their nodes' names
                    names.append(create(port)["sandboxID"])
                _, page, headers = request(port, "GET", f"{SANDBOXES}?limit=1")
                rest = request(port, "GET", f"{SANDBOXES}?nextToken={headers['X-Next-Token']}")[1]
                assert [view["sandboxID"] for view in page + rest] == names[::-1]
                latest = request(port, "GET", f"/sandboxes/metrics?sandbox_ids={','.join(names)}")
                assert set(latest[1]["sandboxes"]) == set(names)
            finally:
                for name in names[:-1]:
                    request(port, "DELETE", f"/sandboxes/{name}")
                request(port, "POST", f"/sandboxes/{names[-1]}/pause", {"memory": False})
            events.until(sandbox=names[-1], change="paused")
        wait_until(lambda: nodes_up(port) == 1, "the gateway to miss it")

        # Its log moves with it, and what that has from before is no news.
        assert request(port, "POST", f"/sandboxes/{names[-1]}/resume", {})[0] == 201
        request(port, "DELETE", f"/sandboxes/{names[-1]}")
        events.until(sandbox=names[-1], cause="killed")
        seqs = [entry["seq"] for entry in events.seen if entry.get("sandbox") == names[-1]]
        logs = request(port, "GET", f"/v2/sandboxes/{names[-1]}/logs")[1]["logs"]
        assert seqs == [int(entry["id"]) for entry in logs[::-1]] and len(seqs) == 5
