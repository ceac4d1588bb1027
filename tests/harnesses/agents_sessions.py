"""What the OpenAI Agents SDK does with a sandbox between an agent's runs."""

import asyncio
import io
from pathlib import Path

from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import LocalSnapshotSpec
from e2b import AsyncSandbox

CLIENT = E2BSandboxClient()
NOTE = Path("deep/note")


async def begin(kind="e2b", **options):
    session = await CLIENT.create(
        snapshot=LocalSnapshotSpec(base_path=Path("snapshots").resolve()),
        options=E2BSandboxClientOptions(kind, **options),
    )
    await session.start()
    await session.write(NOTE, io.BytesIO(b"kept"))
    return session


async def note_of(session):
    result = await session.exec(f"pwd; cat {NOTE}")
    assert (result.stdout, result.stderr) == (b"/workspace\nkept", b"")
    return (await session.read(NOTE)).read()


async def state_of(session):
    return (await AsyncSandbox.get_info(session.state.sandbox_id)).state


async def terminal():
    session = await begin()
    update = await session.pty_exec_start(
        "read -r n; test -t 0 && echo got $((n * 2))", tty=True, yield_time_s=0.3
    )
    seen = update.output
    update = await session.pty_write_stdin(
        session_id=update.process_id, chars="21\n", yield_time_s=0.3
    )
    while b"got 42" not in (seen := seen + update.output):
        update = await session.pty_write_stdin(session_id=update.process_id, chars="")
    await session.aclose()


async def comes_back(**options):
    """Returns whether it is the same sandbox."""
    session = await begin(**options)
    first = session.state.sandbox_id
    await session.aclose()
    session = await CLIENT.resume(session.state)
    await session.start()
    assert await note_of(session) == b"kept"
    await AsyncSandbox.kill(session.state.sandbox_id)
    return session.state.sandbox_id == first


async def wakes_after_its_timeout():
    session = await begin()
    await AsyncSandbox.set_timeout(session.state.sandbox_id, 1)
    while await state_of(session) != "paused":
        await asyncio.sleep(0.1)
    assert await note_of(session) == b"kept"
    await session.aclose()


async def main():
    await terminal()
    assert await comes_back(pause_on_exit=True)
    assert not await comes_back(kind="e2b_code_interpreter")
    assert not await comes_back(workspace_persistence="snapshot")
    await wakes_after_its_timeout()
    print("done")


asyncio.run(main())
