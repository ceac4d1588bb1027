"""E2B's events, each a line of JSON, and what Jupyter's messages become."""

import json
import re
from collections.abc import Iterator
from typing import Any

FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "text/latex": "latex",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}
RESULT_MESSAGES = ("execute_result", "display_data", "update_display_data")
COLOURS = re.compile(r"\x1b\[[0-9;]*m")
SLICE_CHARACTERS = 256 * 1024

Fields = dict[str, Any]


class Refusal(Exception):
    """An HTTP error, in place of any events."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def event(kind: str, **fields: object) -> bytes:
    """In ASCII, since the JavaScript SDK breaks characters that are split between reads."""
    line = json.dumps({"type": kind, **fields}, separators=(",", ":"), allow_nan=False)
    return f"{line}\n".encode()


def event_in_parts(kind: str, fields: Fields) -> Iterator[bytes]:
    """The same line, with long texts in slices. A whole copy of one would need fresh memory, and on
    gVisor its page faults take longer than the rest of its way to the client."""
    long = {k: v for k, v in fields.items() if isinstance(v, str) and len(v) > SLICE_CHARACTERS}
    line = event(kind, **{k: v for k, v in fields.items() if k not in long})

    def slices() -> Iterator[bytes]:
        yield line.removesuffix(b"}\n")
        for name, text in long.items():
            yield f',"{name}":"'.encode()
            for start in range(0, len(text), SLICE_CHARACTERS):
                yield json.dumps(text[start : start + SLICE_CHARACTERS])[1:-1].encode()
            yield b'"'
        yield b"}\n"

    return slices() if long else iter([line])


def result_fields(bundle: Fields, is_main: bool) -> Fields:
    known = {FORMATS[mime]: value for mime, value in bundle.items() if mime in FORMATS}
    extra = {mime: value for mime, value in bundle.items() if mime not in FORMATS}
    return {"is_main_result": is_main, "extra": extra, **known}


def error_event(content: Fields) -> bytes:
    """From an error message, or a reply that failed."""
    return event(
        "error",
        name=str(content.get("ename") or "Error"),
        value=str(content.get("evalue") or ""),
        traceback=COLOURS.sub("", "\n".join(map(str, content.get("traceback") or []))),
    )


def pages(reply: Fields) -> list[Fields]:
    """The help that a notebook would show in its pager, as for ``len?``."""
    return [page["data"] for page in reply.get("payload") or [] if page.get("source") == "page"]
