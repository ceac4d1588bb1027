"""The sandbox's memory limit: who dies at it, and how a cell learns of that."""

import os
import re
from contextlib import suppress

# At the limit the largest process with the highest score is killed.
TASK_SCORE, SERVICE_SCORE = 1000, 500


def set_score(score: int) -> None:
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write(str(score))


class Kills:
    """The agent sends a file that counts them, and the words for one, with each connection."""

    def __init__(self) -> None:
        self.fd, self.notice = -1, ""

    def learn(self, notice: str, fd: int) -> None:
        if self.fd < 0:
            self.fd, self.notice = fd, notice
        else:
            os.close(fd)

    def count(self) -> int:
        found = self.fd >= 0 and re.search(rb"^oom_kill (\d+)", os.pread(self.fd, 512, 0), re.M)
        return int(found[1]) if found else 0


kills = Kills()
