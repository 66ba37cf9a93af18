"""The sections that run HBase."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from testbed.process import Process

from . import page_cache
from .contenders import (
    TABLE,
    JavaClient,
    OwnClient,
    Run,
    in_turn,
    loads_in_turn,
    old_binary,
    start_hbase,
    start_standalone,
    table_flags,
)
from .findings import Figure, Findings, Gain, cpu_micros, number, p99, p999, rate, ratio, spread
from .settings import OLD_RELEASE, Settings

MIB = 1 << 20
HBASE, OLD, JAVA, OWN = "HBase", f"{OLD_RELEASE}, Java client", "Rangebase, Java client", "Rangebase, own client"
# Those that insert come last, as YCSB advises.
WORKLOADS = ("a", "b", "c", "f", "d", "e")
AT_A_FIXED_RATE = ("a", "c")
TENFOLD_MEMORY_GIB = 1
IDLE_SECONDS = 3

# By the workload's label, and then by contender.
Runs = dict[str, dict[str, list[Run]]]


def _start_three(stack: ExitStack, folder: Path, memory_gib: int) -> tuple[list[JavaClient], list[Path]]:
    """HBase, the old release and this one, each with a Java client of its own; and the folders of their tables."""
    old, ports = old_binary(), ["hbase", "zookeeper"]
    hbase = start_hbase(stack, folder / "hbase", memory_gib)
    before = start_standalone(stack, folder / "old", memory_gib, ports, old)
    now = start_standalone(stack, folder / "java", memory_gib, ports)
    clients = [JavaClient(stack, HBASE, hbase), JavaClient(stack, OLD, before), JavaClient(stack, JAVA, now)]
    return clients, [hbase.data / "default" / TABLE, before.data, now.data]


def ycsb(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Load and YCSB A to F: CPU, throughput, latency, memory and disk."""
    clients, (hbase_table, *folders) = _start_three(stack, folder, settings.memory_gib)
    own = start_standalone(stack, folder / "own", settings.memory_gib)
    contenders: list[JavaClient | OwnClient] = [*clients, OwnClient(OWN, [own], table_flags())]
    full_speed: Runs = {"Load": loads_in_turn(contenders, settings)}

    for contender in contenders:
        contender.flush()
    ours = (_bytes(data, "*.sst") + _bytes(data, "*.blob") for data in [*folders, own.data])
    table_files = [_bytes(hbase_table, "*"), *ours]

    fixed_rate: Runs = {}
    for workload in WORKLOADS:
        runs = full_speed[workload.upper()] = in_turn(contenders, settings, workload)
        if workload in AT_A_FIXED_RATE:
            half = median(map(rate, runs[HBASE])) / 2
            paced = [contender for contender in contenders if contender.name != OLD]
            fixed_rate[f"{workload.upper()} at {number(half)}/s"] = in_turn(
                paced, replace(settings, warmup=0), workload, half
            )

    full_speed = {label: full_speed[label] for label in ("Load", *"ABCDEF")}
    findings = _compare(full_speed, {label: 8 if label == "C" else 5 for label in full_speed})
    for label, runs in full_speed.items():
        measure = f"{label}: throughput against HBase, own clients"
        findings.at_least(measure, ratio(rate, runs[OWN], runs[HBASE]), 7 if label in ("A", "B", "C") else 5)
    for label, runs in fixed_rate.items():
        findings.at_most(f"{label}: p99 against HBase, Java client", ratio(p99, runs[JAVA], runs[HBASE]), 1 / 5)
    _tabulate(findings, "p99 at half of HBase's top rate, ms", p99, fixed_rate)
    _tabulate(findings, "p99.9 at that rate, ms", p999, fixed_rate)
    peaks = [contender.servers[0].peak_resident_bytes() for contender in contenders]
    sizes = {"Peak memory": peaks, "Table files after the load": table_files}
    rows = ([name, *(number(size / MIB) for size in row)] for name, row in sizes.items())
    findings.table("Memory and disk, MiB", ["", *(contender.name for contender in contenders)], rows)
    return findings


def uniform(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Gets, scans of 50 rows, updates of one field and inserts, with no row hotter than another."""
    clients = _filled(_start_three(stack, folder, settings.memory_gib)[0], settings.rows)
    targets = {"gets": 5, "scans": 5, "updates": 3, "inserts": 5}
    runs = {f"Uniform {workload}": in_turn(clients, settings, workload) for workload in targets}
    return _compare(runs, dict(zip(runs, targets.values(), strict=True)))


def batches(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Inserts, gets and updates in calls of 100 rows, and increments of counters."""
    clients, _ = _start_three(stack, folder, settings.memory_gib)
    runs: Runs = {"Batched inserts": loads_in_turn(clients, settings, "fill")}
    for client in clients:
        client.flush()
    for workload in ("batched-gets", "batched-updates", "counters"):
        runs[workload.replace("-", " ").capitalize()] = in_turn(clients, settings, workload)
    return _compare(runs, {})


def tenfold(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """A and C on ten times as many bytes as the servers' 1 GiB of memory, with their files in the page cache."""
    clients, folders = _start_three(stack, folder, TENFOLD_MEMORY_GIB)
    for client, files in zip(_filled(clients, settings.large_rows), folders, strict=True):
        client.prepare = partial(page_cache.fill_with, files, folders)
    runs = {f"{workload.upper()}, ten times memory": in_turn(clients, settings, workload) for workload in ("c", "a")}
    return _compare(runs, dict.fromkeys(runs, 3))


def _filled(clients: list[JavaClient], rows: int) -> list[JavaClient]:
    for client in clients:
        client.load(rows, "fill")
        client.flush()
    return clients


def _compare(runs: Runs, targets: Mapping[str, float]) -> Findings:
    findings = Findings()
    for label, each in runs.items():
        gain = Gain(label, *(ratio(cpu_micros, each[HBASE], each[name]) for name in (JAVA, OLD)))
        findings.gains.append(gain)
        if label in targets:
            findings.at_least(f"{label}: operations per server CPU-second against HBase", gain.now, targets[label])
    rows = ([gain.label, number(gain.before), number(gain.now)] for gain in findings.gains)
    findings.table("Operations per server CPU-second, against HBase", ["", OLD, JAVA], rows)
    _tabulate(findings, "Server CPU, µs per operation", cpu_micros, runs)
    _tabulate(findings, "Operations a second", rate, runs)
    return findings


def _tabulate(findings: Findings, title: str, figure: Figure, runs: Runs) -> None:
    rows = ([label, *(spread(map(figure, own)) for own in each.values())] for label, each in runs.items())
    findings.table(title, ["", *next(iter(runs.values()))], rows)


def _bytes(folder: Path, pattern: str) -> int:
    total = 0
    for path in folder.rglob(pattern):
        with suppress(FileNotFoundError):
            total += path.stat().st_blocks * 512
    return total


def start(_: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Time to the first request, and memory when idle."""
    seconds: dict[str, list[float]] = {HBASE: [], "Rangebase": []}
    mebibytes: dict[str, list[float]] = {HBASE: [], "Rangebase": []}

    def record(name: str, server: Process) -> None:
        seconds[name].append(time.monotonic() - server.started)
        time.sleep(IDLE_SECONDS)
        mebibytes[name].append(server.resident_bytes() / MIB)

    for index in range(settings.rounds):
        with ExitStack() as stack:
            record(HBASE, start_hbase(stack, folder / f"hbase-{index}", settings.memory_gib))
        with ExitStack() as stack:
            server = start_standalone(stack, folder / f"own-{index}", settings.memory_gib, ["hbase", "zookeeper"])
            server.cli("create", TABLE, "f")
            server.cli("put", TABLE, "row", "f:q", "value")
            record("Rangebase", server)

    findings = Findings()
    for measure, values, target in [("Memory when idle", mebibytes, 1 / 5), ("Time to first request", seconds, 1 / 10)]:
        findings.at_most(f"{measure} against HBase", median(values["Rangebase"]) / median(values[HBASE]), target)
    findings.table(
        "From an empty folder: HBase until its master is initialised, Rangebase until a new table has taken a put",
        ["", "Seconds", "Idle memory, MiB"],
        ([name, spread(seconds[name]), spread(mebibytes[name])] for name in seconds),
    )
    return findings
