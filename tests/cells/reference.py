"""Runs the cells in cells.json on stock ipykernel, with Jupyter's own client, and prints their
messages. This runs inside a sandbox."""

import json
import os
import subprocess

from jupyter_client.manager import start_new_kernel

os.environ.pop("MPLBACKEND")
os.mkdir("reference")
manager, client = start_new_kernel(
    startup_timeout=300,
    cwd="reference",
    extra_arguments=["--InteractiveShell.colors=nocolor"],
    stdout=subprocess.DEVNULL,
    stderr=subprocess.DEVNULL,
)
answers = []
with open("cells.json") as file:
    for code in json.load(file):
        messages = []
        reply = client.execute_interactive(
            code, allow_stdin=False, stop_on_error=False, output_hook=messages.append, timeout=300
        )
        answers.append([[each["msg_type"], each["content"]] for each in (*messages, reply)])
manager.shutdown_kernel(now=True)
print(json.dumps(answers))
