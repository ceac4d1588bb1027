"""Code that sets variables in an installed kernel, since Jupyter's protocol has no way to."""

import json
import shlex
from collections.abc import Callable
from typing import NamedTuple


class Syntax(NamedTuple):
    quote: Callable[[str], str]
    set: str  # these take the quoted name and value
    unset: str
    frame: str = "{}"  # around them all


def quote_unicode(text: str) -> str:
    """JSON's string, but with no surrogate pairs, which Python and R would not join."""
    return json.dumps(text, ensure_ascii=False)


JAVASCRIPT = Syntax(json.dumps, "process.env[{}] = {};", "delete process.env[{}];")
SYNTAXES = {
    "python": Syntax(
        quote_unicode,
        "__import__('os').environ[{}] = {}",
        "__import__('os').environ.pop({}, None)",
    ),
    "r": Syntax(quote_unicode, "do.call(Sys.setenv, setNames(list({1}), {0}))", "Sys.unsetenv({})"),
    # Java cannot change its environment. E2B sets properties too. A block is compiled in one go.
    "java": Syntax(
        json.dumps, "System.setProperty({}, {});", "System.clearProperty({});", "{{ {} }}"
    ),
    "javascript": JAVASCRIPT,
    "typescript": JAVASCRIPT,
    "bash": Syntax(shlex.quote, "export {}={}", "unset {}"),
}


def statements(language: str, values: dict[str, str | None]) -> str:
    """None removes a variable. There is no code for a language that is not in the table."""
    syntax = SYNTAXES.get(language.lower())
    if not syntax or not values:
        return ""
    code = "\n".join(
        syntax.unset.format(syntax.quote(name))
        if value is None
        else syntax.set.format(syntax.quote(name), syntax.quote(value))
        for name, value in values.items()
    )
    return syntax.frame.format(code)
