"""An agent in a long-lived sandbox streams from two model APIs with their real SDKs, and the keys
are nowhere but at those servers."""

import base64
import importlib.metadata
import json
import mmap
import tarfile
import threading
from pathlib import Path
from secrets import token_hex

import pytest
from harness import PATIENCE
from packaging.requirements import Requirement

OPENAI, ANTHROPIC = "api.test", "other.test"

# It makes its clients once, so they and their placeholders live through all that follows. Each mock
# holds back the rest of its answer until the first word has been acknowledged.
AGENT = f"""
import anthropic, openai, urllib.request
gpt = openai.OpenAI(base_url="https://{OPENAI}/v1")
claude = anthropic.Anthropic(base_url="https://{ANTHROPIC}")
question = dict(model="mock", max_tokens=9, messages=[dict(role="user", content="Your key?")])

def ask_openai():
    for chunk in gpt.chat.completions.create(stream=True, **question):
        yield chunk.choices[0].delta.content

def ask_anthropic():
    with claude.messages.stream(**question) as stream:
        yield from stream.text_stream

def hear(words):
    try:
        first = next(words)
        urllib.request.urlopen("https://{OPENAI}/heard").close()
        return first + "".join(words)
    except Exception as error:
        return " ".join(f"{{error!r}} {{error.__cause__ or ''}}".split())

while True:
    open("ask").read()
    answers = [hear(ask_openai()), hear(ask_anthropic())]
    with open("answers", "w") as out:
        print(*answers, sep="\\n", file=out)
"""


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """An archive of both SDKs and all that they need."""
    path = tmp_path_factory.mktemp("sdks") / "libraries.tar"
    pending, files = ["openai", "anthropic"], {}
    while pending:
        package = importlib.metadata.distribution(pending.pop())
        files |= {str(name): name.locate() for name in package.files if ".." not in name.parts}
        needs = map(Requirement, package.requires or [])
        pending += [need.name for need in needs if not need.marker or need.marker.evaluate()]
    with tarfile.open(path, "w") as archive:
        for name, source in files.items():
            archive.add(source, name)
    return path


class Models:
    """Each answers with the key that it was sent, as a careless server might."""

    def __init__(self, world):
        self.keys, self.heard = [], threading.Semaphore(0)
        world.routes = {
            "/v1/chat/completions": self.openai,
            "/v1/messages": self.anthropic,
            "/heard": lambda handler: (self.heard.release(), handler.reply(b"")),
        }

    def stream(self, handler, first, rest):
        handler.send_response(200)
        handler.send_header("Content-Type", "text/event-stream")
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(first), first.encode()))
        if self.heard.acquire(timeout=PATIENCE):
            handler.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(rest), rest.encode()))
        else:
            handler.close_connection = True

    def openai(self, handler):
        def say(text):
            return (
                f"data: {json.dumps({'choices': [{'index': 0, 'delta': {'content': text}}]})}\n\n"
            )

        self.keys.append(handler.headers["Authorization"].removeprefix("Bearer "))
        self.stream(handler, say("It is "), say(self.keys[-1]) + "data: [DONE]\n\n")

    def anthropic(self, handler):
        def event(kind, **fields):
            return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"

        def say(text):
            return event("content_block_delta", index=0, delta={"type": "text_delta", "text": text})

        # The API takes either, and this mock insists on just one.
        (key,) = filter(None, map(handler.headers.get, ("X-Api-Key", "Authorization")))
        self.keys.append(key.removeprefix("Bearer "))
        usage = {"input_tokens": 1, "output_tokens": 1}
        start = event("message_start", message={"role": "assistant", "content": [], "usage": usage})
        start += event("content_block_start", index=0, content_block={"type": "text", "text": ""})
        end = event("content_block_stop", index=0) + event("message_stop")
        self.stream(handler, start + say("It is "), say(self.keys[-1]) + end)


def holds(path, text):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        return data.find(text.encode()) >= 0


def files_with(service, text):
    """Of all that Cloche has stored or logged, but for the templates' own files."""
    stored = [
        *(
            path
            for folder in service.home.iterdir()
            if folder.name != "images"
            for path in (folder, *folder.rglob("*"))
        ),
        *service.home.glob("images/*/saved/**/*"),
        service.log,
    ]
    return [
        path.name for path in stored if path.is_file() and path.stat().st_size and holds(path, text)
    ]


def with_placeholders(service, openai_key):
    """As an operator does it: one key from a variable, and one that is stored."""
    secrets = [
        {"name": "OPENAI_API_KEY", "host": OPENAI},
        {"name": "ANTHROPIC_API_KEY", "host": ANTHROPIC, "stored": "claude"},
    ]
    grant = {"version": 1, "allow": [OPENAI, ANTHROPIC], "secrets": secrets}
    Path("grant.json").write_text(json.dumps(grant))
    task = service.output("task", "create", "--prompt=Ask both", "--policy=grant.json")
    env = {"OPENAI_API_KEY": openai_key}
    return task, service.output("create", f"--task={task}", "base", env=env)


def with_header_rules(service, openai_key):
    """As a client of E2B's does it: one key written into a rule, and one that is stored."""
    grant = {"version": 1, "allow": [OPENAI, ANTHROPIC]}
    task = service.request("POST", "/cloche/v1/tasks", {"prompt": "Ask both", "grant": grant})[1]
    rules = {
        OPENAI: [{"transform": {"headers": {"Authorization": f"Bearer {openai_key}"}}}],
        ANTHROPIC: [{"transform": {"headers": {"x-api-key": "${e2b.secrets.claude}"}}}],
    }
    fields = {
        "templateID": "base",
        "envVars": {"OPENAI_API_KEY": "dummy", "ANTHROPIC_API_KEY": "dummy"},
        "metadata": {"cloche_task": task["taskID"]},
        "network": {"allowOut": [OPENAI, ANTHROPIC], "denyOut": ["0.0.0.0/0"], "rules": rules},
    }
    status, made = service.request("POST", "/v2/sandboxes", fields)
    assert status == 201, made
    return task["taskID"], made["sandboxID"]


@pytest.mark.parametrize("create", [with_placeholders, with_header_rules])
def test_sdks_stream_through_a_pause_a_fork_and_a_rotation(gvisor, serve, world, libraries, create):
    service, models = serve(world.host(gvisor), inside=world.inside), Models(world)
    openai_key, old_key, new_key = keys = [f"sk-canary-{token_hex(20)}" for _ in range(3)]
    masked = "It is " + "*" * len(old_key)

    def ask(sandbox):
        models.keys.clear()
        script = f"timeout {PATIENCE // 2:.0f} sh -c 'echo > ask; cat answers' || cat agent.log"
        answers = service.output("exec", sandbox, "sh", "-c", script)
        return answers.splitlines(), models.keys

    def everything_in(sandbox):
        script = "cat /proc/[0-9]*/environ ~user/*.* /tmp/* /etc/environment 2>/dev/null; true"
        return b"".join(
            service.cloche.command("exec", sandbox, *user, "sh", "-c", script).stdout
            for user in ([], ["sudo"])
        )

    service.output("secret", "set", "claude", input=old_key.encode())
    task, sandbox = create(service, openai_key)
    Path("agent.py").write_text(AGENT)
    for file in libraries, "agent.py":
        service.output("cp", str(file), f"{sandbox}:")
    script = """mkdir lib && tar -xf libraries.tar -C lib && rm libraries.tar && mkfifo ask answers
    OTEL_SDK_DISABLED=true PYTHONPATH=lib python3 agent.py > agent.log 2>&1 &"""
    service.output("exec", sandbox, "sh", "-c", script)
    assert ask(sandbox) == ([masked] * 2, [openai_key, old_key])

    service.output("pause", sandbox)
    assert "pages.img" in files_with(service, masked)  # so a key in memory would be found
    assert [files_with(service, key) for key in keys] == [[]] * 3
    service.stop()
    service.start()
    service.output("resume", sandbox)
    assert ask(sandbox) == ([masked] * 2, [openai_key, old_key])

    fork = service.output("fork", sandbox)
    assert ask(fork) == ([masked] * 2, [openai_key, old_key])
    service.output("secret", "set", "claude", input=new_key.encode())
    for each in sandbox, fork:
        assert ask(each) == ([masked] * 2, [openai_key, new_key])
        seen = everything_in(each)
        assert (b"OPENAI_API_KEY=" in seen, b"sk-canary" in seen) == (True, False)

    service.output("secret", "rm", "claude")
    (kept, refused), sent = ask(fork)
    assert (kept, sent) == (masked, [openai_key])
    assert "PermissionDeniedError" in refused and "revoked" in refused

    service.output("pause", fork)
    Path("receipt").write_text(service.output("task", "receipt", task))
    receipt = base64.b64decode(json.loads(Path("receipt").read_text())["payload"]).decode()
    assert (ANTHROPIC in receipt, "sk-canary" in receipt) == (True, False)
    assert "state.db" in " ".join(files_with(service, fork))
    assert [files_with(service, key) for key in keys] == [[]] * 3
