"""The warm interpreter: run a template's warm-up, wait, then become one run.

The agent starts this as root, before the snapshot, with a socket as standard input. After its
request to run, this process must be hard to tell from ``python script.py``.

A warm-up script may define three functions. ``rehearse()`` runs before the snapshot, and again in a
clone that waits in a pool, to fault in the memory that a run will touch. ``on_start()`` runs in
each clone just before the run. ``settle_forks(settle)`` returns the path of a script that leaves
all real work to its forks, and has each of them call ``settle()`` first. Until then, that script
shares its random state with other clones, and ``on_start()`` has not run.
"""

import _ctypes
import atexit
import builtins
import ctypes
import gc
import importlib
import importlib.machinery
import io
import itertools
import os
import re
import runpy
import signal
import socket
import sys
import time
import types
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, NoReturn

MAX_REQUEST_BYTES = 160 * 1024
PACKET_REHEARSE, PACKET_SEND_HEAP = (number.to_bytes(4, "little") for number in (2, 3))
HEAP_LIBRARY = "/.cloche/heap.so"
LEAST_SPARED_BYTES = 256 * 1024
PROT_READ_WRITE = 3
SYS_LANDLOCK_RESTRICT_SELF = 446

# Variables that the loader, the interpreter or a preloaded library reads only as it starts.
READ_AT_START = (
    *("PYTHON", "LD_", "MALLOC_", "GLIBC_", "LANG", "LC_", "HOME"),
    *("MPL", "MATPLOTLIB", "OPENBLAS_", "OMP_", "NPY_", "NUMPY_", "PANDAS_"),
)

libc = ctypes.CDLL(None, use_errno=True)


class Request(NamedTuple):
    uid: int
    gid: int
    groups: list[int]
    root: str
    home: str
    argv: list[str]  # the interpreter, the script, then the script's arguments
    env: dict[str, str]
    fds: list[int]  # standard input, output and error, then the Landlock ruleset if there is one


def decode(data: bytes, fds: list[int]) -> Request:
    """The layout is that of base/buffer.h."""
    stream = io.BytesIO(data)

    def number() -> int:
        return int.from_bytes(stream.read(4), "little")

    def text() -> str:
        return os.fsdecode(stream.read(number())[:-1])

    def texts() -> list[str]:
        return [text() for _ in range(number())]

    _packet_type, uid, gid = number(), number(), number()
    groups = [number() for _ in range(number())]
    root, home, argv, env = text(), text(), texts(), dict(entry.split("=", 1) for entry in texts())
    return Request(uid, gid, groups, root, home, argv, env, fds)


def keep_freed_memory() -> None:
    """Stop malloc from returning memory at once: a page fault is dear behind a second kernel."""
    m_trim_threshold, m_mmap_threshold = -1, -3
    if hasattr(libc, "mallopt"):
        libc.mallopt(m_trim_threshold, 32 << 20)
        libc.mallopt(m_mmap_threshold, 16 << 20)


class Heap:
    """The clones of a gVisor snapshot share it, until they write to it: see heap.c.

    At a write gVisor copies up to 2 MiB, and Python counts references all over its heap, so a few
    steps would copy all of it. Of executable memory gVisor copies only the page, which spares
    memory but takes a fault for each. So the heap is executable until there is real work to do.
    """

    def __init__(self) -> None:
        self.spared: list[tuple[int, int]] = []  # each a start and a length
        self.library: ctypes.PyDLL | None = None
        with suppress(OSError):  # it is there only in a boot for such a snapshot
            self.library = ctypes.PyDLL(HEAP_LIBRARY, use_errno=True)
        self.protect = libc["mprotect"]
        self.protect.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int

    def move_to_file(self, library: ctypes.PyDLL, host: int, control: socket.socket) -> None:
        library.heap_fill_holes()
        with open("/proc/self/maps") as maps:
            found = re.findall(r"^(\w+)-(\w+) rw-p .* (\S*)$", maps.read(), re.M)
        malloc_start = min((int(at, 16) for at, _, name in found if name == "[heap]"), default=0)
        spans = [(int(at, 16), int(end, 16)) for at, end, name in found if name != "[stack]"]
        self.spared = [(at, end - at) for at, end in spans if end - at >= LEAST_SPARED_BYTES]
        table = (ctypes.c_size_t * (2 * len(self.spared) + 2))(*itertools.chain(*self.spared))
        sys._clear_type_cache()  # to replace an entry would be to write to its old name
        if library.heap_share(host, control.fileno(), ctypes.c_size_t(malloc_start), table) < 0:
            raise OSError(ctypes.get_errno(), "the heap could not be shared")

    def share(self, host: int, control: socket.socket) -> None:
        """Sends the host nothing, and keeps the heap, if another thread could change it."""
        if self.library and len(os.listdir("/proc/self/task")) == 1:
            self.move_to_file(self.library, host, control)
        else:
            os.close(host)
            control.recv(MAX_REQUEST_BYTES)
        if self.library:  # a restored sandbox does not have its file
            _ctypes.dlclose(self.library._handle)

    def stop_sparing(self) -> None:
        """Before anything is imported, which could put code at an address that has been freed."""
        while self.spared:
            self.protect(*self.spared.pop(), PROT_READ_WRITE)


def answer(control: socket.socket) -> None:
    control.send(os.getpid().to_bytes(4, sys.byteorder))


def await_request(control: socket.socket, rehearse: Callable[[], None], heap: Heap) -> Request:
    """A socket may come with the packet for a rehearsal. A fork then takes over, on that socket."""
    child = 0
    while True:
        if not child:
            answer(control)
        data, fds, _, _ = socket.recv_fds(control, MAX_REQUEST_BYTES, 4)
        if not data:
            os._exit(0)
        if data == PACKET_SEND_HEAP:
            heap.share(fds[0], control)
        elif data != PACKET_REHEARSE:
            if child:  # which the agent has killed
                os.waitpid(child, 0)
            return decode(data, fds)
        elif not fds:
            rehearse()
        elif child := os.fork():
            os.close(fds[0])
        else:
            heap.stop_sparing()
            os.setsid()
            os.dup2(fds[0], control.fileno(), inheritable=False)
            os.dup2(fds[0], 0)
            os.close(fds[0])
            rehearse()


def confine(request: Request) -> None:
    """Do what the agent does for any other run between fork and exec."""
    if request.root != "/":
        os.chroot(request.root)
    os.chdir(request.home)
    pr_set_no_new_privs = 38
    if libc.prctl(pr_set_no_new_privs, 1, 0, 0, 0) != 0:
        raise OSError(ctypes.get_errno(), "the kernel refused no_new_privs")
    for ruleset in request.fds[3:]:
        if libc.syscall(SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0) != 0:
            raise OSError(ctypes.get_errno(), "Landlock refused the ruleset")
    os.setgroups(request.groups)
    os.setresgid(request.gid, request.gid, request.gid)
    os.setresuid(request.uid, request.uid, request.uid)
    # A change of user hides /proc/self from the process until its next exec.
    pr_set_dumpable = 4
    libc.prctl(pr_set_dumpable, 1, 0, 0, 0)


def become_unique() -> None:
    """Replace the random state that this process shares with every clone of its snapshot."""
    modules = sys.modules
    if "random" in modules:
        modules["random"].seed()
    if "numpy.random" in modules:
        modules["numpy.random"].seed()
    if "tempfile" in modules:
        vars(modules["tempfile"])["_name_sequence"] = None
    if "multiprocessing" in modules:
        modules["multiprocessing"].current_process().authkey = os.urandom(32)
    if "_ssl" in modules:
        modules["_ssl"].RAND_add(os.urandom(32), 32.0)


def needs_fresh_interpreter(request: Request, start_env: dict[str, str], folder: str) -> bool:
    """Whether what is already loaded differs from what ``python script.py`` would load."""
    if os.path.exists("matplotlibrc") or any(
        name.startswith(READ_AT_START) and start_env.get(name) != value
        for name, value in request.env.items()
    ):
        return True
    for entry in os.listdir(folder):
        name = entry.removesuffix(".py")
        if name in sys.modules and (
            name != entry or os.path.exists(os.path.join(folder, entry, "__init__.py"))
        ):
            return True
    return False


def exit_status(code: object) -> int:
    if code is None:
        return 0
    if isinstance(code, int):
        return code & 0xFF
    print(code, file=sys.stderr)
    return 1


def run_as_main(path: str) -> int:
    """Run the script. Returns its exit status, or minus the signal that should end the process."""
    main = types.ModuleType("__main__")
    vars(main).update(
        __annotations__={},
        __builtins__=builtins,
        __cached__=None,
        __file__=path,
        __loader__=importlib.machinery.SourceFileLoader("__main__", path),
    )
    sys.modules["__main__"] = main
    try:
        with open(path, "rb") as source:
            code = compile(source.read(), path, "exec", dont_inherit=True)
        exec(code, vars(main))
    except SystemExit as stop:
        return exit_status(stop.code)
    except BaseException as error:
        frames = error.__traceback__ and error.__traceback__.tb_next  # ours is the first
        try:
            sys.excepthook(type(error), error.with_traceback(frames), frames)
        except SystemExit as stop:
            return exit_status(stop.code)
        except BaseException:
            sys.__excepthook__(*sys.exc_info())
        return -signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def finish(status: int, preloaded: set[str]) -> NoReturn:
    """Do all of the interpreter's shutdown that a script can observe.

    The rest, taking the preloaded libraries apart, would cost more than most scripts do.
    """
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    atexit._run_exitfuncs()

    # The warm-up's objects are frozen, so both steps see only what the script made.
    for item in gc.get_objects():
        if isinstance(item, io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(Exception):
                item.flush()
    for name in ["__main__", *(sys.modules.keys() - preloaded)]:
        sys.modules.pop(name, None)
    gc.collect()

    for stream in (sys.stdout, sys.stderr):
        try:
            if stream is not None and not getattr(stream, "closed", False):
                stream.flush()
        except Exception:
            status = 120
    libc.fflush(None)
    if status < 0:
        signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def main() -> None:
    control = socket.socket(fileno=os.dup(0))
    start_env = dict(os.environ)
    del sys.path[0]

    keep_freed_memory()
    heap = Heap()
    hooks = runpy.run_path(sys.argv[1])
    preloaded: set[str] = set()

    def rehearse() -> None:
        hooks.get("rehearse", lambda: None)()
        preloaded.update(sys.modules)
        gc.collect()
        gc.freeze()

    def settle() -> None:
        heap.stop_sparing()
        become_unique()
        hooks.get("on_start", lambda: None)()
        importlib.invalidate_caches()

    forking_script = hooks.get("settle_forks", lambda _: None)(settle)
    rehearse()
    request = await_request(control, rehearse, heap)
    only_forks = request.argv[1] == forking_script
    if not only_forks:
        heap.stop_sparing()
    confine(request)
    os.environ.clear()
    os.environ.update(request.env)
    time.tzset()
    if not only_forks:
        settle()

    script = os.path.join(request.home, request.argv[1])
    folder = os.path.dirname(os.path.realpath(script))
    fresh = needs_fresh_interpreter(request, start_env, folder)
    for target, fd in enumerate(request.fds):
        if target < 3:
            os.dup2(fd, target)
        os.close(fd)
    answer(control)
    control.close()

    if fresh:
        os.execv(sys.executable, request.argv)
    sys.argv[:] = request.argv[1:]
    sys.orig_argv[:] = request.argv
    sys.path.insert(0, folder)
    finish(run_as_main(script), preloaded)


if __name__ == "__main__":
    main()
