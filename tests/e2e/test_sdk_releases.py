"""Where releases of the Python SDK differ on the wire."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from e2b import Sandbox, Template
from harness import PATIENCE

pytestmark = pytest.mark.both_sdks

# In a process of its own, since an SDK reads what to trust only once.
INTERPRETER = f"""
import socket, sdks
socket.getaddrinfo = sdks.resolving_localhost()
from e2b_code_interpreter import Sandbox
sandbox = Sandbox.connect(Sandbox.create(request_timeout={PATIENCE}).sandbox_id)
print(sandbox.run_code("1 + 1", context=sandbox.create_code_context()).text)
"""


def test_connecting_by_id(serve, container):
    """e2b 2.21 then sends only the sandbox's token, and not its id."""
    serve(container)
    made = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    sandbox = Sandbox.connect(made.sandbox_id)
    sandbox.files.write("note", "text")
    assert (sandbox.commands.run("cat note").stdout, sandbox.is_running()) == ("text", True)
    sandbox.pause()
    assert sandbox.commands.run("cat note").stdout == "text"
    assert (sandbox.kill(), sandbox.is_running()) == (True, False)


def test_building_and_tagging(serve, container):
    serve(container)
    Path("note").write_text("copied")
    built = Template(file_context_path=".").from_base_image().copy("note", "note", mode=0o600)
    info = Template.build(built, "released:v1", tags=["spare"])
    try:
        Template.assign_tags("released:v1", "default")
        Template.remove_tags("released", "spare")
        tags = {each.tag: each.build_id for each in Template.get_tags("released")}
        assert tags == {"v1": info.build_id, "default": info.build_id}
        with Sandbox.create("released") as sandbox:
            assert sandbox.commands.run("cat note; stat -c %a note").stdout == "copied600\n"
    finally:
        Sandbox.delete_snapshot("released")
    assert not Template.exists("released")


def test_interpreter_over_https(serve, container):
    """Before 2.9, the interpreter's SDK ignores E2B_SANDBOX_URL, and opens https://get_host()."""
    serve(container, "--local-authority")
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", INTERPRETER],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=2 * PATIENCE,
    )
    assert done.stdout == "2\n", done.stderr
