"""What each group of cases is given."""

from dataclasses import dataclass
from pathlib import Path

from product import Cloche
from results import Results

ROOT = Path(__file__).resolve().parents[1]


@dataclass
class Bench:
    alone: Cloche  # two state folders, so that one can have a server while the other has none
    pooled: Cloche
    runsc: Path  # for baselines
    scratch: Path
    rounds: int
    has_kvm: bool
    results: Results
