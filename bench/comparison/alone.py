"""The sections that compare Rangebase with itself."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from testbed import tools
from testbed.process import TestbedError
from testbed.rangebase import Cluster, Server

from .contenders import TABLE, Baseline, OwnClient, Run, in_turn, loads_in_turn, start_standalone, table_flags
from .findings import Findings, cpu_micros, number, p99, p999, rate, ratio, spread
from .settings import Settings

GIB = 1 << 30
REPLICAS = 3
SMALL_MEMORY_GIB = 2
# Each move copies a region, so this is the most that lets several fit into one run.
ROWS_THAT_MOVE = 200_000
# On few cores, half the top rate leaves little to spare: the Raft rounds only get smaller.
SHARES_OF_TOP_RATE = {"half": 1 / 2, "a quarter of": 1 / 4}


def baseline(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Workload C and a full scan, against the storage engine in the client's process."""
    server = start_standalone(stack, folder / "standalone", settings.memory_gib)
    served = OwnClient("Server", [server], table_flags())
    embedded = Baseline("In process", folder / "baseline", settings)
    served.load(settings.rows)
    embedded.load(settings.rows)
    findings, rows = Findings(), []
    for workload, label in [("c", "C"), ("scan", "Full scan")]:
        runs = in_turn([served, embedded], settings, workload)
        measure = f"{label}: rows per CPU-second against the in-process baseline"
        findings.at_least(measure, ratio(cpu_micros, runs[embedded.name], runs[served.name]), 0.6)
        rows.append([label, *(spread(map(cpu_micros, each)) for each in runs.values())])
    findings.table("CPU, µs per row", ["", served.name, embedded.name], rows)
    return findings


def fsync(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """The load and A with an fsync before each answer, and without."""
    clients = [
        OwnClient(name, [start_standalone(stack, folder / kind, settings.memory_gib)], table_flags(kind))
        for name, kind in [("Without fsync", "os"), ("With fsync", "fsync")]
    ]
    runs = {"Load": loads_in_turn(clients, settings), "A": in_turn(clients, settings, "a")}
    rows = (
        [f"{label}, {name.lower()}", spread(map(rate, own)), spread(map(cpu_micros, own))]
        for label, each in runs.items()
        for name, own in each.items()
    )
    findings = Findings()
    findings.table("Own client", ["", "Operations a second", "CPU, µs per operation"], rows)
    return findings


def _start_cluster(stack: ExitStack, folder: Path, size: int) -> tuple[Cluster, OwnClient]:
    cluster = Cluster(stack, tools.rangebase_binary("release"), folder, size, ["--memory", f"{SMALL_MEMORY_GIB}GiB"])
    flags = [*table_flags("fsync"), "--replicas", REPLICAS]
    return cluster, OwnClient(f"{size} servers", [cluster.master, *cluster.servers], flags)


def replicas(_: ExitStack, folder: Path, settings: Settings) -> Findings:
    """The load with three replicas, against standalone."""

    def load(size: int) -> Run:
        with ExitStack() as stack:
            place = Path(stack.enter_context(TemporaryDirectory(dir=folder)))
            if size > 1:
                return _start_cluster(stack, place, size)[1].load(settings.rows)
            server = start_standalone(stack, place, SMALL_MEMORY_GIB)
            return OwnClient("standalone", [server], table_flags("fsync")).load(settings.rows)

    # A replicated region always fsyncs, so the target compares it with a single one that does.
    kinds = {"standalone": 1, "3 replicas": REPLICAS}
    runs: dict[str, list[Run]] = {name: [] for name in kinds}
    for _round in range(settings.rounds):
        for name, size in kinds.items():
            run = load(size)
            runs[name].append(replace(run, cpu_seconds=run.cpu_seconds / size))
    findings, measured = Findings(), ratio(cpu_micros, runs["3 replicas"], runs["standalone"])
    findings.at_most("Load, 3 replicas: CPU per row and replica against standalone", measured, 1.3)
    findings.table(
        "Loads; the master's CPU counts",
        ["", "Rows a second", "CPU, µs per row and replica"],
        ([name, spread(map(rate, each)), spread(map(cpu_micros, each))] for name, each in runs.items()),
    )
    return findings


def large(_: ExitStack, folder: Path, settings: Settings) -> Findings:
    """Load and A on more rows than fit into 2 GiB, against the usual number."""

    def measure(name: str, rows: int) -> tuple[dict[str, list[Run]], float]:
        with ExitStack() as stack:
            server = start_standalone(stack, folder / name, SMALL_MEMORY_GIB)
            client = OwnClient(f"{rows:,} rows", [server], table_flags())
            runs = {"Load": [client.load(rows)], "A": in_turn([client], settings, "a")[client.name]}
            return runs, server.peak_resident_bytes() / GIB

    (few, few_peak), (many, many_peak) = measure("few", settings.rows), measure("many", settings.large_rows)
    findings, size = Findings(), f"{settings.large_rows:,} rows"
    for name in many:
        measured = ratio(cpu_micros, many[name], few[name])
        findings.at_most(f"{name}, {size}: CPU per operation against {settings.rows:,} rows", measured, 2)
    findings.at_most(f"{size}: peak memory against the budget", many_peak / SMALL_MEMORY_GIB, 1.25)
    longest = max(run.max_ms for runs in many.values() for run in runs)
    findings.at_most(f"{size}: longest operation", longest / 1000, 1, unit=" s")
    findings.table(
        f"With --memory {SMALL_MEMORY_GIB}GiB",
        ["", "Operations a second", "CPU, µs per operation", "Longest operation, ms", "Peak memory, GiB"],
        (
            [
                f"{name}, {rows:,} rows",
                spread(map(rate, runs)),
                spread(map(cpu_micros, runs)),
                number(max(run.max_ms for run in runs)),
                number(peak),
            ]
            for rows, workloads, peak in [(settings.rows, few, few_peak), (settings.large_rows, many, many_peak)]
            for name, runs in workloads.items()
        ),
    )
    return findings


def moves(stack: ExitStack, folder: Path, settings: Settings) -> Findings:
    """p99 of A while regions split and replicas move, against the same rate on a quiet cluster."""
    rows = min(settings.rows, ROWS_THAT_MOVE)
    cluster, client = _start_cluster(stack, folder, REPLICAS + 1)
    cluster.master.cli("balancer", "pause")
    client.load(rows)
    top, dice = client.run("a", settings.seconds).rate, random.Random(1)
    findings, table = Findings(), []
    for name, share in SHARES_OF_TOP_RATE.items():
        quiet, busy, changes = [], [], Counter[str]()
        for _ in range(settings.rounds):
            # A new table, as the last round has left its regions small and cheap to move.
            client.load(rows)
            if settings.warmup:
                client.run("a", settings.warmup * client.window_share)
            quiet.append(client.run("a", settings.seconds, top * share))
            done = threading.Event()
            with ThreadPoolExecutor(1) as thread:
                churn = thread.submit(_churn, cluster.master, cluster.servers, dice, done)
                try:
                    busy.append(client.run("a", settings.seconds, top * share, ended=done.set))
                finally:
                    done.set()
                changes += churn.result()
        measure = f"A at {name} its top rate: p99 during splits and moves against a quiet cluster"
        findings.at_most(measure, ratio(p99, busy, quiet), 2)
        for state, runs in [("quiet", quiet), (f"{changes['split']} splits and {changes['move']} moves", busy)]:
            table.append([f"{number(top * share)}/s, {state}", spread(map(p99, runs)), spread(map(p999, runs))])
    findings.table(f"A on four servers and {rows:,} rows", ["", "p99, ms", "p99.9, ms"], table)
    return findings


def _churn(master: Server, servers: list[Server], dice: random.Random, done: threading.Event) -> Counter[str]:
    """About once a second, splits the largest region and moves another to the server that lacks it."""
    changes = Counter[str]()
    while not done.is_set():
        largest = max(master.cli("regions", TABLE), key=lambda region: region["bytes"])
        master.cli("split", TABLE, "--region", largest["id"])
        region = dice.choice(master.cli("regions", TABLE))
        spare = [server.address for server in servers if server.address not in region["replicas"]]
        if not spare:
            raise TestbedError(f"region {region['id']} has a replica on every server")
        master.cli("move", TABLE, "--region", region["id"], "--to", spare[0])
        changes.update(["split", "move"])
        done.wait(1)
    return changes
