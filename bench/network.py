"""The proxy's cost, beside the same curl talking straight to the same server on loopback."""

import ssl
import statistics
import subprocess
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from product import Cloche
from timing import Summary, summarise

NAME = "bench.test"
BULK_MIB = 1024
REQUESTS = 50
MIB = bytes(2**20)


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


@contextmanager
def serving(certificate: Path | None = None) -> Iterator[int]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Zeros) as server:
        if certificate:
            options = f"-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={NAME}"
            files = ["-keyout", str(certificate), "-out", str(certificate)]
            subprocess.run(
                ["openssl", "req", *options.split(), *files], check=True, capture_output=True
            )
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


def sandboxed(cloche: Cloche, port: int, *flags: str) -> list[str]:
    rules = [f"--allow={NAME}:{port}", f"--resolve={NAME}=127.0.0.1", "--cpus=2"]
    return [str(cloche.program), "run", "--isolation=container", *rules, *flags, "--", "curl"]


def direct(cloche: Cloche, port: int) -> list[str]:
    view = ["bwrap", "--ro-bind", str(cloche.rootfs("base")), "/", "--dev", "/dev", "--clearenv"]
    return [*view, "/usr/bin/curl", "--resolve", f"{NAME}:{port}:127.0.0.1"]


def fetch_in_turn(
    ways: dict[str, list[str]], url: str, rounds: int, env: dict[str, str]
) -> dict[str, Summary]:
    """By curl's own clock, so that starting it does not count."""
    options = [
        "--silent",
        "--fail",
        "--insecure",
        "--output",
        "/dev/null",
        "--write-out",
        "%{time_total}\n",
        url,
    ]
    samples: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, argv in ways.items():
            times = subprocess.check_output(
                [*argv, *options], env=env, stdin=subprocess.DEVNULL
            ).split()
            samples[name].append(1000 * statistics.median(float(seconds) for seconds in times))
    return {name: summarise(times) for name, times in samples.items()}


def bulk(cloche: Cloche, rounds: int) -> dict[str, Summary]:
    with serving() as port:
        ways = {"direct": direct(cloche, port), "proxied": sandboxed(cloche, port)}
        return fetch_in_turn(ways, f"http://{NAME}:{port}/{BULK_MIB}", rounds, cloche.env)


def connections(cloche: Cloche, scratch: Path, rounds: int) -> dict[str, Summary]:
    certificate = scratch / "server.pem"
    with serving(certificate) as port:
        ways = {
            "direct": direct(cloche, port),
            "proxied": sandboxed(cloche, port),
            "secret": sandboxed(cloche, port, f"--secret=KEY@{NAME}:{port}"),
        }
        env = {**cloche.env, "KEY": "not a secret", "SSL_CERT_FILE": str(certificate)}
        return fetch_in_turn(ways, f"https://{NAME}:{port}/0?[1-{REQUESTS}]", rounds, env)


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
