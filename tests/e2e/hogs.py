"""Programs that take memory until they are stopped, each in its own way. Each stops by itself
at a few GiB, far above any sandbox here, which spares the host if a limit should not hold."""

GROW = "held = [b'x' * (1 << 20) for _ in range({})]"
FILL = "\nfor at in range(0, 4 << 30, 4096): held[at] = 1"
HOGS = {
    "one allocation": "held = b'x' * (3 << 30)",
    "many small": "held = [b'x' * 1000 + b'%d' % n for n in range(4 << 20)]",
    "threads": f"""
import threading, time
def grow():
    {GROW.format(512)}
    time.sleep(600)
threads = [threading.Thread(target=grow) for _ in range(8)]
for thread in threads: thread.start()
for thread in threads: thread.join()
""",
    "processes": f"""
import os, signal, time
children = []
for _ in range(3):  # few enough for each to outgrow any bystander
    if (child := os.fork()) == 0:
        {GROW.format(1400)}
        time.sleep(600)
        os._exit(0)
    children.append(child)
children.remove(os.wait()[0])
for child in children: os.kill(child, signal.SIGKILL); os.waitpid(child, 0)
os.kill(os.getpid(), signal.SIGKILL)
""",
    "shared memory": "import mmap; held = mmap.mmap(-1, 4 << 30)" + FILL,
    "populated mapping": "from mmap import *; held = mmap(-1, 4 << 30, MAP_PRIVATE | MAP_POPULATE)"
    + FILL,
    "file in memory": """
import os
file = os.memfd_create("hog")
for _ in range(4096): os.write(file, b"x" * (1 << 20))
""",
    "System V segments": """
import ctypes
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
for _ in range(128):
    ctypes.memset(libc.shmat(libc.shmget(0, 32 << 20, 0o1600), None, 0), 1, 32 << 20)
""",
}
NOTICE = "out of memory: the sandbox reached its limit of {}"
COMMAND = "python3 -c 'held = [b\"x\" * (1 << 20) for _ in range(4096)]'"
