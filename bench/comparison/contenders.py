"""Servers with a client that loads them, and the measuring of one run."""

import json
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

from .settings import REGIONS, THREADS, Settings

TABLE = "usertable"
# A server that uses less than this share of a core has finished its flushes and compactions.
IDLE_LOAD = 0.1
IDLE_WINDOW_SECONDS = 0.3
SETTLING_SECONDS = 60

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
    def __init__(self, name: str, servers: Sequence[Process]) -> None:
        self.name, self.servers = name, servers

    def run(self, workload: str, seconds: float = 0, rate: float = 0, ended: Callable[[], None] = lambda: None) -> Run:
        """The CPU time includes the flushes and compactions that the run leaves behind. A load runs to its end."""
        before = self._cpu_seconds()
        report = self.drive(workload, seconds, rate)
        ended()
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
    def drive(self, workload: str, seconds: float, rate: float) -> Report:
        """Raises an error if any operation fails."""

    def warm(self, workload: str, seconds: float, rate: float) -> None:
        self.drive(workload, seconds, rate)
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
    runs: dict[str, list[Run]] = {contender.name: [] for contender in contenders}
    for contender in contenders if settings.warmup else ():
        contender.warm(workload, settings.warmup, rate)
    for _ in range(settings.rounds):
        for contender in contenders:
            runs[contender.name].append(contender.run(workload, settings.seconds, rate))
    return runs


class JavaClient(Contender):
    """HBase's Java client under YCSB's workloads."""

    def __init__(self, stack: ExitStack, name: str, server: Process, zookeeper_port: int, rows: int) -> None:
        super().__init__(name, [server])
        classes = tools.java_classes("bench-classes", tools.ROOT / "bench" / "java")
        arguments = map(str, [f"{LOOPBACK}:{zookeeper_port}", rows, REGIONS, THREADS])
        command = [*tools.java(classes, options=["-Xmx1g", "-XX:+UseParallelGC"]), "bench.Driver", *arguments]
        self._log = server.log.with_name("client.log")
        with open(self._log, "wb") as log:
            self._driver = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)
            )
        stack.callback(self._driver.kill)
        self._answer()

    def drive(self, workload: str, seconds: float, rate: float) -> Report:
        print(workload, seconds, rate, file=self._driver.stdin, flush=True)
        return self._answer()

    def flush(self) -> None:
        print("flush", file=self._driver.stdin, flush=True)
        self._answer()
        self.settle()

    def _answer(self) -> Report:
        for line in self._driver.stdout or ():
            if line.startswith("{"):
                return dict(json.loads(line))
        raise TestbedError(f"the Java client of {self.name} failed:\n{self._log.read_text(errors='replace')[-3000:]}")


class OwnClient(Contender):
    """`rangebase bench`, aimed at the first of `servers`."""

    def __init__(self, name: str, servers: Sequence[Server], rows: int, flags: Sequence[object]) -> None:
        super().__init__(name, servers)
        self._rows = rows
        self._flags = [*flags, "--cluster", servers[0].address] if servers else flags

    def drive(self, workload: str, seconds: float, rate: float) -> Report:
        return self._bench(workload, seconds, rate, [])

    def _bench(self, workload: str, seconds: float, rate: float, flags: Sequence[str]) -> Report:
        arguments: list[object] = ["load", "--records", self._rows]
        if workload != "load":
            arguments = ["run", "--workload", workload, "--duration", _duration(seconds)]
            # Workloads that insert count the rows, so that they go on after the last one.
            arguments += [] if workload in ("d", "e") else ["--records", self._rows]
            arguments += ["--target", round(rate)] if rate else []
        return run_cli(tools.rangebase_binary("release"), "bench", *arguments, *self._flags, *flags)[0]


class Baseline(OwnClient):
    """The storage engine inside `rangebase bench`. Each run is a new process, which first warms its own cache."""

    def __init__(self, name: str, folder: Path, settings: Settings) -> None:
        super().__init__(name, [], settings.rows, ["--baseline", folder, "--memory", f"{settings.memory_gib}GiB"])
        self._warmup = settings.warmup

    def warm(self, workload: str, seconds: float, rate: float) -> None:
        pass

    def drive(self, workload: str, seconds: float, rate: float) -> Report:
        # The server's CPU time does not include the client's checking of values, so neither does this.
        flags = [] if workload == "load" else ["--no-verify", "--warmup", _duration(self._warmup)]
        return self._bench(workload, seconds, rate, flags)


def _duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms"


def table_flags(durability: str = "os") -> list[object]:
    return ["--regions", REGIONS, "--durability", durability]


def start_hbase(stack: ExitStack, folder: Path, memory_gib: int) -> HBase:
    hbase = stack.enter_context(HBase(folder, [f"-Xmx{memory_gib}g"]))
    hbase.wait_ready()
    return hbase


def start_standalone(stack: ExitStack, folder: Path, memory_gib: int, ports: Sequence[str] = ()) -> Server:
    flags = ["--memory", f"{memory_gib}GiB"]
    server = stack.enter_context(Server(tools.rangebase_binary("release"), folder, "standalone", flags, ports))
    server.wait_ready()
    return server
