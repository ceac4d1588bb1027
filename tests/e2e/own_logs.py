"""Reading a sandbox's own log from the state folder."""

import json
from hashlib import sha256


def entries_of(text):
    """Checks the chain."""
    lines = text.splitlines()
    entries = [json.loads(line) for line in lines]
    assert [entry["seq"] for entry in entries] == list(range(len(lines)))
    assert [entry["previous"] for entry in entries] == [
        "",
        *(sha256(line).hexdigest() for line in lines[:-1]),
    ]
    return entries


def logged(home, sandbox, *events):
    text = (home / "logs" / sandbox).read_bytes()
    entries = entries_of(text[: text.rfind(b"\n")])
    return [entry for entry in entries if not events or entry["event"] in events]


def changes(home, sandbox):
    return [entry["change"] for entry in logged(home, sandbox, "lifecycle")]


def causes_logged(home, sandbox):
    return [entry["cause"] for entry in logged(home, sandbox, "lifecycle") if "cause" in entry]
