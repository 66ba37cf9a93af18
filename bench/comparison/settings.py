"""How much a run measures."""

from dataclasses import dataclass

THREADS = 32
REGIONS = 4
# The release that is measured beside this one.
OLD_RELEASE = "42b44ae"


@dataclass(frozen=True)
class Settings:
    rows: int
    large_rows: int
    seconds: float
    warmup: float
    rounds: int
    memory_gib: int


# Four servers run at once, and must fit a machine of 24 GiB. Each still caches all its rows.
FULL = Settings(rows=1_000_000, large_rows=10_000_000, seconds=30, warmup=10, rounds=3, memory_gib=5)
QUICK = Settings(rows=100_000, large_rows=1_000_000, seconds=2, warmup=1, rounds=1, memory_gib=5)
