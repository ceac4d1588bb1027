"""What differs in the Python SDK of tests/sdk/older.txt, with which `both_sdks` tests run again."""

import socket
from importlib.metadata import distributions

# It has no file metadata, gzip, entries in watchers' events, close_stdin or fork.
# The emulated host has no SDK at all.
IS_OLDER = any(
    tuple(map(int, sdk.version.split(".")[:2])) < (2, 45) for sdk in distributions(name="e2b")
)


def newer_only(**options):
    return {} if IS_OLDER else options


def resolving_localhost(resolve=socket.getaddrinfo):
    """A getaddrinfo that knows *.localhost, as a host's does if it has systemd-resolved."""
    return lambda host, *rest, **named: resolve(
        "127.0.0.1" if str(host).endswith(".localhost") else host, *rest, **named
    )
