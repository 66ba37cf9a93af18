"""Servers with a client that loads them, and the measuring of one run."""

import json
import os
import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed import tools
from testbed.hbase import HBase
from testbed.process import LOOPBACK, Process, TestbedError
from testbed.rangebase import Server, run_cli

from .settings import OLD_RELEASE, REGIONS, THREADS, Settings

TABLE = "usertable"
# A server that uses less than this share of a core has finished its flushes and compactions.
IDLE_LOAD = 0.1
IDLE_WINDOW_SECONDS = 0.3
SETTLING_SECONDS = 300
# A warm-up goes on, in windows, until two in a row save less than a twentieth of the least cost before them.
LEVEL = 0.95
MOST_WINDOWS = 30
# A window of a load's warm-up takes about so many rows for each second.
WARMUP_RATE = 10_000
# In milliseconds. By default HBase keeps old logs and files for up to 20 minutes: three times the size of a new table.
CLEANING = {f"hbase.master.{name}": 60_000 for name in ("cleaner.interval", "logcleaner.ttl", "hfilecleaner.ttl")}

Report = dict[str, Any]


@dataclass(frozen=True)
class Run:
    operations: int
    seconds: float
    cpu_seconds: float
    p99_ms: float
    p999_ms: float
    max_ms: float

    @property
    def rate(self) -> float:
        return self.operations / self.seconds

    @property
    def cpu_micros(self) -> float:
        return self.cpu_seconds * 1e6 / self.operations


class Contender(ABC):
    # How many windows a warm-up takes at least, and their length as a share of `Settings.warmup`.
    least_windows, window_share = 3, 0.5
    # Rangebase flushes some seconds after its last write. That must count for its own run, and not disturb the next.
    flushes_when_idle = True

    def __init__(self, name: str, servers: Sequence[Process]) -> None:
        self.name, self.servers = name, servers
        # Comes before each run, and is not measured.
        self.prepare: Callable[[], None] = lambda: None

    def run(self, workload: str, seconds: float, rate: float = 0, ended: Callable[[], None] = lambda: None) -> Run:
        self.prepare()
        return self._measure(workload, lambda: self._drive(workload, seconds, rate), ended)

    def load(self, rows: int, workload: str = "load") -> Run:
        """Loads a new table."""
        self._empty()
        self.settle()
        return self._measure(workload, lambda: self._load(workload, rows), lambda: None)

    def warm(self, seconds: float, window: Callable[["Contender", float], Run]) -> None:
        """Repeats the window until the cost of an operation no longer falls."""
        costs: list[float] = []
        while len(costs) < self.least_windows or min(costs[-2:]) < LEVEL * min(costs[:-2]):
            if len(costs) == MOST_WINDOWS:
                raise TestbedError(f"{self.name}'s cost still falls after {MOST_WINDOWS} windows: lengthen --warmup")
            costs.append(window(self, seconds * self.window_share).cpu_micros)
        print(f"  {self.name} is warm", file=sys.stderr, flush=True)

    def _measure(self, workload: str, drive: Callable[[], Report], ended: Callable[[], None]) -> Run:
        """The CPU time includes the flushes and compactions that the run leaves behind."""
        before = self._cpu_seconds()
        report = drive()
        ended()
        if self.flushes_when_idle:
            self._flush()
        self.settle()
        cpu_seconds = self._cpu_seconds() - before if self.servers else report["cpu_seconds"]
        latencies = (report[name] for name in ("p99_ms", "p999_ms", "max_ms"))
        run = Run(report["operations"], report["seconds"], cpu_seconds, *latencies)
        if run.operations == 0 or run.cpu_seconds == 0:
            raise TestbedError(f"{self.name}'s run of {workload} was too short to measure")
        progress = f"{run.rate:,.0f}/s, {run.cpu_micros:.1f} µs of CPU, p99 {run.p99_ms:.2f} ms"
        print(f"  {workload:4} {self.name}: {progress}", file=sys.stderr, flush=True)
        return run

    @abstractmethod
    def _drive(self, workload: str, seconds: float, rate: float) -> Report:
        """Raises an error if any operation fails."""

    @abstractmethod
    def _load(self, workload: str, rows: int) -> Report: ...

    @abstractmethod
    def _empty(self) -> None:
        """Drops what an earlier load has left."""

    @abstractmethod
    def _flush(self) -> None: ...

    def flush(self) -> None:
        self._flush()
        self.settle()

    def settle(self) -> None:
        deadline = time.monotonic() + SETTLING_SECONDS
        while time.monotonic() < deadline:
            before = self._cpu_seconds()
            time.sleep(IDLE_WINDOW_SECONDS)
            if self._cpu_seconds() - before <= IDLE_LOAD * IDLE_WINDOW_SECONDS * len(self.servers):
                return

    def _cpu_seconds(self) -> float:
        return sum(server.cpu_seconds() for server in self.servers)


def in_turn(
    contenders: Sequence[Contender], settings: Settings, workload: str, rate: float = 0
) -> dict[str, list[Run]]:
    """Warms each contender, and then alternates between them, so that a slow minute of the machine hits them all."""
    for contender in contenders if settings.warmup else ():
        contender.warm(settings.warmup, lambda each, seconds: each.run(workload, seconds, rate))
    return _alternate(contenders, settings, lambda each: each.run(workload, settings.seconds, rate))


def loads_in_turn(contenders: Sequence[Contender], settings: Settings, workload: str = "load") -> dict[str, list[Run]]:
    """As `in_turn`, with a new table for each run. The last one stays."""
    for contender in contenders if settings.warmup else ():
        contender.warm(settings.warmup, lambda each, seconds: each.load(round(seconds * WARMUP_RATE), workload))
    return _alternate(contenders, settings, lambda each: each.load(settings.rows, workload))


def _alternate(
    contenders: Sequence[Contender], settings: Settings, run: Callable[[Contender], Run]
) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {contender.name: [] for contender in contenders}
    for _ in range(settings.rounds):
        for contender in contenders:
            runs[contender.name].append(run(contender))
    return runs


class JavaClient(Contender):
    """HBase's Java client under YCSB's workloads."""

    def __init__(self, stack: ExitStack, name: str, server: HBase | Server) -> None:
        super().__init__(name, [server])
        if isinstance(server, HBase):
            zookeeper_port = server.zookeeper_port
            # A JVM's cost can stand still for a while, and then fall again.
            self.least_windows, self.window_share = 4, 1
            self.flushes_when_idle = False
        else:
            zookeeper_port = server.ports["zookeeper"]
        classes = tools.java_classes("bench-classes", tools.ROOT / "bench" / "java")
        arguments = map(str, [f"{LOOPBACK}:{zookeeper_port}", REGIONS, THREADS])
        command = [*tools.java(classes, options=["-Xmx512m", "-XX:+UseParallelGC"]), "bench.Driver", *arguments]
        self._log = server.log.with_name("client.log")
        with open(self._log, "wb") as log:
            self._driver = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)
            )
        stack.callback(self._driver.kill)
        self._answer()

    def _flush(self) -> None:
        self._ask("flush")

    def _drive(self, workload: str, seconds: float, rate: float) -> Report:
        return self._ask(workload, seconds, rate)

    def _load(self, workload: str, rows: int) -> Report:
        return self._ask(workload, rows)

    def _empty(self) -> None:
        self._ask("empty")

    def _ask(self, *words: object) -> Report:
        print(*words, file=self._driver.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Report:
        for line in self._driver.stdout or ():
            if line.startswith("{"):
                return dict(json.loads(line))
        raise TestbedError(f"the Java client of {self.name} failed:\n{self._log.read_text(errors='replace')[-3000:]}")


class OwnClient(Contender):
    """`rangebase bench`, aimed at the first of `servers`."""

    def __init__(self, name: str, servers: Sequence[Server], flags: Sequence[object]) -> None:
        super().__init__(name, servers)
        self._cluster = ["--cluster", servers[0].address] if servers else []
        self._flags, self._run_flags = flags, list[str]()
        self._rows = 0

    def run(self, workload: str, seconds: float, rate: float = 0, ended: Callable[[], None] = lambda: None) -> Run:
        run = super().run(workload, seconds, rate, ended)
        if workload in ("d", "e"):
            # The next inserts go on after the last row. Left to the next run, the count would be part of its cost.
            self._rows = self._cli("count", TABLE)[0]["rows"]
            self.settle()
        return run

    def _flush(self) -> None:
        self._cli("flush", TABLE)

    def _drive(self, workload: str, seconds: float, rate: float) -> Report:
        arguments: list[object] = ["--workload", workload, "--duration", _duration(seconds)]
        arguments += ["--records", self._rows]
        arguments += ["--target", round(rate)] if rate else []
        return self._cli("bench", "run", *arguments, *self._flags, *self._run_flags)[0]

    def _load(self, workload: str, rows: int) -> Report:
        self._rows = rows
        return self._cli("bench", workload, "--records", rows, *self._flags)[0]

    def _empty(self) -> None:
        if self._rows:
            self._cli("drop", TABLE, "--yes")

    def _cli(self, *arguments: object) -> list[Report]:
        return run_cli(tools.rangebase_binary("release"), *arguments, *self._cluster)


class Baseline(OwnClient):
    """The storage engine inside `rangebase bench`. Each run is a new process, which first warms its own cache."""

    flushes_when_idle = False

    def __init__(self, name: str, folder: Path, settings: Settings) -> None:
        super().__init__(name, [], ["--baseline", folder, "--memory", f"{settings.memory_gib}GiB"])
        # The server's CPU time does not include the client's checking of values, so neither does this.
        self._run_flags = ["--no-verify", "--warmup", _duration(settings.warmup)]

    def warm(self, seconds: float, window: Callable[[Contender, float], Run]) -> None:
        pass


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms"


def table_flags(durability: str = "os") -> list[object]:
    return ["--regions", REGIONS, "--durability", durability]


def start_hbase(stack: ExitStack, folder: Path, memory_gib: int) -> HBase:
    hbase = stack.enter_context(HBase(folder, [f"-Xmx{memory_gib}g"], CLEANING))
    hbase.wait_ready()
    return hbase


def start_standalone(
    stack: ExitStack, folder: Path, memory_gib: int, ports: Sequence[str] = (), binary: Path | None = None
) -> Server:
    binary, flags = binary or tools.rangebase_binary("release"), ["--memory", f"{memory_gib}GiB"]
    server = stack.enter_context(Server(binary, folder, "standalone", flags, ports))
    server.wait_ready()
    return server


def old_binary() -> Path:
    path = Path(os.environ.get("OLD_BIN") or tools.ROOT / "target" / f"release-{OLD_RELEASE}-optimised" / "rangebase")
    if not path.is_file():
        raise TestbedError(f"{path} does not exist: run `make bench`, or name an optimised {OLD_RELEASE} in OLD_BIN")
    return path.resolve()
