"""An agent of the OpenAI Agents SDK whose workspace is in Cloche. See docs/harnesses.md.

Its model is a script, so that it needs no key. For a real one, give `model` its name.
"""

import asyncio

from agents import RunConfig, Runner, ToolCallOutputItem
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call


async def main() -> None:
    command = {"cmd": "paste --serial prices.txt"}
    agent = SandboxAgent(
        name="Clerk",
        model=ScriptedModel(
            [[function_call("exec_command", command, call_id="1")], [assistant_message("Done.")]]
        ),
        default_manifest=Manifest(entries={"prices.txt": File(content=b"19\n23\n")}),
        capabilities=[Shell()],
    )
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=E2BSandboxClientOptions("e2b"))
    result = await Runner.run(
        agent, "List the prices on one line.", run_config=RunConfig(sandbox=sandbox)
    )
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output)


asyncio.run(main())
