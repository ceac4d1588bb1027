"""The proxy's cost, beside the same curl talking straight to the same server on loopback."""

import ssl
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from product import Cloche
from results import Footprint
from setting import Bench
from timing import Summary, summarise

NAME = "bench.test"
BULK_MIB = 1024
MIB = bytes(2**20)
KEY = "sk-bench-" + "0123456789abcdef" * 6
ANSWER = b'{"text": "%s"}' % (b"lorem ipsum " * 80)
CURL = ["/bin/sh", "-c", 'exec /usr/bin/curl --header "Authorization: Bearer $KEY" "$@"', "sh"]


@dataclass(frozen=True)
class Requests:
    kept: bool = False  # all are on one connection
    resumes: bool = True  # otherwise no TLS session is resumed, on any hop
    # Otherwise the server accepts any key exchange, and the proxy offers the one that the host's
    # OpenSSL prefers. That may cost many times as much as curl's, which is X25519.
    only_x25519: bool = False


class Zeros(BaseHTTPRequestHandler):
    """/N is N MiB."""

    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        count = int(self.path[1:].split("?")[0])
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n" % (count * len(MIB)))
        for _ in range(count):
            self.wfile.write(MIB)

    def log_message(self, *_: object) -> None:
        pass


class Api(Zeros):
    """Answers only with the right key. It keeps the connection if the path is /keep."""

    protocol_version = "HTTP/1.1"

    def do_GET(self) -> None:
        status = b"200 OK" if self.headers["Authorization"] == f"Bearer {KEY}" else b"401 No"
        self.close_connection = not self.path.startswith("/keep")
        closing = b"Connection: close\r\n" * self.close_connection
        head = b"HTTP/1.1 %s\r\n%sContent-Length: %d\r\n\r\n" % (status, closing, len(ANSWER))
        self.wfile.write(head + ANSWER)


@contextmanager
def serving(certificate: Path | None = None, kind: Requests | None = None) -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Api if certificate else Zeros) as server:
        if certificate:
            options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={NAME}"
            files = ["-keyout", str(certificate), "-out", str(certificate)]
            subprocess.run(
                ["openssl", "req", *options.split(), *files], check=True, capture_output=True
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            if kind and not kind.resumes:
                context.num_tickets = 0
            if kind and kind.only_x25519:
                context.set_ecdh_curve("X25519")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def sandboxed(cloche: Cloche, port: int, *flags: str, tier: str = "container") -> list[str]:
    rules = [f"--allow={NAME}:{port}", f"--resolve={NAME}=127.0.0.1", "--cpus=2"]
    return [str(cloche.program), "run", f"--isolation={tier}", *rules, *flags, "--", *CURL]


def direct(cloche: Cloche, port: int) -> list[str]:
    view = ["bwrap", "--ro-bind", str(cloche.rootfs("base")), "/", "--dev", "/dev", "--clearenv"]
    return [*view, "--setenv", "KEY", KEY, *CURL, "--resolve", f"{NAME}:{port}:127.0.0.1"]


def fetch_in_turn(
    ways: dict[str, list[str]],
    arguments: list[str],
    rounds: int,
    env: dict[str, str],
    measure: Callable[[list[float]], float] = statistics.median,
) -> dict[str, Summary]:
    """By curl's own clock, so that starting it does not count."""
    options = [
        "--silent",
        "--fail",
        "--fail-early",
        "--insecure",
        "--output",
        "/dev/null",
        "--write-out",
        "%{time_total}\n",
        *arguments,
    ]
    samples: dict[str, list[float]] = {name: [] for name in ways}
    names = list(ways)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times = subprocess.check_output(
                [*ways[name], *options], env=env, stdin=subprocess.DEVNULL
            ).split()
            samples[name].append(1000 * measure([float(seconds) for seconds in times]))
    return {name: summarise(times) for name, times in samples.items()}


def bulk(cloche: Cloche, rounds: int) -> dict[str, Summary]:
    with serving() as port:
        ways = {tier: sandboxed(cloche, port, tier=tier) for tier in ("container", "gvisor")}
        ways["direct"] = direct(cloche, port)
        return fetch_in_turn(ways, [f"http://{NAME}:{port}/{BULK_MIB}"], rounds, cloche.env)


def all_but_first(seconds: list[float]) -> float:
    """The first request opens the connection."""
    return sum(seconds[1:])


def requests(cloche: Cloche, scratch: Path, rounds: int, kind: Requests) -> dict[str, Summary]:
    path = "/keep?[0-1000]" if kind.kept else "/close?[1-50]"
    flags = [] if kind.resumes else ["--no-sessionid"]
    certificate = scratch / "server.pem"
    with serving(certificate, kind) as port:
        ways = {
            "direct": direct(cloche, port),
            "proxied": sandboxed(cloche, port, f"--env=KEY={KEY}"),
            "secret": sandboxed(cloche, port, f"--secret=KEY@{NAME}:{port}"),
        }
        env = {**cloche.env, "KEY": KEY, "SSL_CERT_FILE": str(certificate)}
        arguments = [*flags, f"https://{NAME}:{port}{path}"]
        measure = all_but_first if kind.kept else statistics.median
        return fetch_in_turn(ways, arguments, rounds, env, measure)


def family(pid: int) -> Sequence[int]:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(int(child)))]


def growth_mib(cloche: Cloche) -> float:
    """Of the client, keeper, proxy, agent and reader together, from a tenth of the way onwards."""
    sizes = []
    with serving() as port:
        argv = [
            *sandboxed(cloche, port),
            "-sfo",
            "/dev/null",
            "--limit-rate",
            "100M",
            f"http://{NAME}:{port}/2048",
        ]
        with subprocess.Popen(argv, env=cloche.env, stdin=subprocess.DEVNULL) as client:
            while client.poll() is None:
                with suppress(OSError):
                    pages = (
                        Path(f"/proc/{pid}/statm").read_text().split()[1]
                        for pid in family(client.pid)
                    )
                    sizes.append(sum(int(count) for count in pages) / 256)
                time.sleep(0.1)
        if client.returncode != 0:
            raise RuntimeError("the slow download failed")
    return max(sizes) - sizes[len(sizes) // 10]


def report(bench: Bench) -> None:
    rounds = max(3, bench.rounds // 10)
    times = bulk(bench.alone, rounds)
    for tier, target in ("container", 3), ("gvisor", None):
        name = f"{tier}, 1 GiB download"
        bench.results.add_latency(name, times[tier], "direct", times["direct"], target)
    name = "container, HTTPS request on a new connection"
    times = requests(bench.alone, bench.scratch, rounds, Requests())
    bench.results.add_latency(name, times["proxied"], "direct", times["direct"], 2)
    name += ", with a secret"
    bench.results.add_latency(name, times["secret"], "direct", times["direct"], 4)
    for case, kind in (
        ("X25519 only", Requests(only_x25519=True)),
        ("X25519 only, full handshakes", Requests(only_x25519=True, resumes=False)),
    ):
        times = requests(bench.alone, bench.scratch, rounds, kind)
        bench.results.add_latency(f"{name}, {case}", times["secret"], "direct", times["direct"], 4)
    times = requests(bench.alone, bench.scratch, rounds, Requests(kept=True))
    name = "container, 1,000 HTTPS requests on an open connection, with a secret"
    bench.results.add_latency(name, times["secret"], "without one", times["proxied"], 1.3)
    growth = round(growth_mib(bench.alone), 1)
    bench.results.memory.append(Footprint("growth over 2 GiB to a slow reader", growth, 2))
