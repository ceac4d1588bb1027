"""Runs Inspect's conformance checks on one E2B sandbox, and prints those that fail as JSON."""

import asyncio
import json

from inspect_ai.util._sandbox import self_check
from inspect_sandboxes.e2b._e2b import E2BSandboxEnvironment as Provider


async def main():
    await Provider.task_init("checks", None)
    sandboxes = await Provider.sample_init("checks", None, {})
    outcomes = {}
    for name, check in vars(self_check).items():
        if name.startswith("test_"):
            try:
                outcomes[name] = await check(sandboxes["default"])
            except Exception as error:
                outcomes[name] = repr(error)[:300]
    await Provider.sample_cleanup("checks", None, sandboxes, False)
    print(json.dumps(outcomes))


asyncio.run(main())
