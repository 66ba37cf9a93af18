"""The sections that run HBase."""

import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from testbed.process import Process

from .contenders import TABLE, JavaClient, OwnClient, Run, in_turn, start_hbase, start_standalone, table_flags
from .findings import Findings, cpu_micros, number, p99, p999, rate, ratio, spread
from .settings import Settings

MIB = 1 << 20
HBASE, JAVA, OWN, FSYNC = "HBase", "Rangebase, Java client", "Rangebase, own client", "Rangebase, own client, fsync"
# Those that insert come last, as YCSB advises.
WORKLOADS = ("a", "b", "c", "f", "d", "e")
AT_A_FIXED_RATE = ("a", "c")
IDLE_SECONDS = 3

# By workload, and then by contender.
Runs = dict[str, dict[str, list[Run]]]


def ycsb(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Load and YCSB A to F on HBase and on Rangebase: CPU, throughput, latency, memory and disk."""
    hbase = start_hbase(stack, folder / "hbase", settings.memory_gib)
    gateway = start_standalone(stack, folder / "java", settings.memory_gib, ["hbase", "zookeeper"])
    own, fsync = (start_standalone(stack, folder / name, settings.memory_gib) for name in ("own", "fsync"))
    hbase_client = JavaClient(stack, HBASE, hbase, hbase.zookeeper_port, settings.rows)
    contenders = [
        hbase_client,
        JavaClient(stack, JAVA, gateway, gateway.ports["zookeeper"], settings.rows),
        OwnClient(OWN, [own], settings.rows, table_flags("os")),
        OwnClient(FSYNC, [fsync], settings.rows, table_flags("fsync")),
    ]
    full_speed: Runs = {"load": {contender.name: [contender.run("load")] for contender in contenders}}

    hbase_client.flush()
    for server in (gateway, own, fsync):
        server.cli("flush", TABLE)
    for contender in contenders:
        contender.settle()
    table_files = [
        _bytes(hbase.data / "default" / TABLE, "*"),
        *(_bytes(server.data, "*.sst") + _bytes(server.data, "*.blob") for server in (gateway, own, fsync)),
    ]
    all_files = [_bytes(folder / "hbase" / "data", "*"), *(_bytes(ours.data, "*") for ours in (gateway, own, fsync))]

    fixed_rate: Runs = {}
    for workload in WORKLOADS:
        # Reads alone are the same at either durability.
        running = [contender for contender in contenders if (workload, contender.name) != ("c", FSYNC)]
        full_speed[workload] = in_turn(running, settings, workload)
        if workload in AT_A_FIXED_RATE:
            half = median(map(rate, full_speed[workload][HBASE])) / 2
            fixed_rate[workload] = in_turn(running, replace(settings, warmup=0), workload, half)

    names = [contender.name for contender in contenders]
    findings = _compare(names, full_speed, fixed_rate)
    peaks = [contender.servers[0].peak_resident_bytes() for contender in contenders]
    sizes = {"Peak memory": peaks, "Table files after the load": table_files, "All files, with logs": all_files}
    rows = ([name, *(number(size / MIB) for size in row)] for name, row in sizes.items())
    findings.table("Memory and disk, MiB", ["", *names], rows)
    return findings


def _compare(names: list[str], full_speed: Runs, fixed_rate: Runs) -> Findings:
    findings = Findings()
    in_order = [(workload.capitalize(), full_speed[workload]) for workload in ("load", *sorted(WORKLOADS))]
    for label, runs in in_order:
        measure = f"{label}: operations per server CPU-second against HBase, Java client"
        findings.at_least(measure, ratio(cpu_micros, runs[HBASE], runs[JAVA]), 3)
    for label, runs in in_order:
        findings.at_least(f"{label}: throughput against HBase, own clients", ratio(rate, runs[OWN], runs[HBASE]), 5)
    for workload, runs in fixed_rate.items():
        for name in (JAVA, OWN):
            measure = f"{workload.upper()}: p99 against HBase at half its top rate, {name.partition(', ')[2]}"
            findings.at_most(measure, ratio(p99, runs[name], runs[HBASE]), 1 / 3)

    paced = [(f"{name.upper()} at {number(runs[HBASE][0].rate)}/s", runs) for name, runs in fixed_rate.items()]
    for title, figure, measured in [
        ("Server CPU, µs per operation", cpu_micros, in_order),
        ("Operations a second", rate, in_order),
        ("p99 at a fixed rate, ms", p99, paced),
        ("p99.9 at a fixed rate, ms", p999, paced),
    ]:
        rows = (
            [label, *(spread(map(figure, runs[name])) if name in runs else "" for name in names)]
            for label, runs in measured
        )
        findings.table(title, ["", *names], rows)
    return findings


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
