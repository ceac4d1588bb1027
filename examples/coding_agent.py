"""The smallest coding agent: a model writes shell commands, and reads what they print.

    coding_agent.py URL MODEL FOLDER TASK

It runs whatever the model says, so run it only in a sandbox. URL is a chat completions endpoint in
OpenAI's format, and $API_KEY is its key. docs/guide-coding-agent.md shows the whole command.
"""

import json
import os
import subprocess
import sys
import urllib.request

MAX_TURNS = 20
MAX_OUTPUT = 10_000
INSTRUCTIONS = (
    "You work in a git repository. To run a shell command, reply with only '$ ' and the command. "
    "When the task is done, reply with one sentence that says what you changed."
)


def ask(url: str, model: str, messages: list[dict[str, str]]) -> str:
    body = json.dumps({"model": model, "messages": messages}).encode()
    headers = {
        "Authorization": f"Bearer {os.environ['API_KEY']}",
        "Content-Type": "application/json",
    }
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as response:
        return str(json.load(response)["choices"][0]["message"]["content"]).strip()


def run(command: str, folder: str) -> str:
    done = subprocess.run(
        command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
    )
    output = (done.stdout + done.stderr).decode(errors="replace")
    return f"{output[-MAX_OUTPUT:]}\nexit status {done.returncode}"


def main(url: str, model: str, folder: str, task: str) -> None:
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": task}]
    for _ in range(MAX_TURNS):
        reply = ask(url, model, messages)
        print(reply)
        if not reply.startswith("$ "):
            return
        messages.append({"role": "assistant", "content": reply})
        messages.append({"role": "user", "content": run(reply.removeprefix("$ "), folder)})
    sys.exit(f"The model did not finish in {MAX_TURNS} turns.")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
