"""E2B's events, each a line of JSON, and what Jupyter's messages become."""

import json
import re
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
