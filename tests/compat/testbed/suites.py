"""Running suites of tests one after another."""

import os
import shutil
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from . import tools
from .process import TestbedError

SUITE_SECONDS = 1200


def run_each(names: Sequence[str], run_suite: Callable[[str], None]) -> list[str]:
    """Goes on after a failure, and returns the names of those that failed."""
    failed = []
    for name in names:
        print(f"== {name}", flush=True)
        started, outcome = time.monotonic(), "passed"
        try:
            run_suite(name)
        except TestbedError as error:
            failed.append(name)
            outcome = f"FAILED: {error}"
        print(f"== {name} ({time.monotonic() - started:.0f} s) {outcome}", flush=True)
    return failed


def conclude(failed: Sequence[str], folder: Path) -> int:
    """The servers' folder is kept only after a failure."""
    if failed:
        raise TestbedError(f"{', '.join(failed)} failed; the servers' logs are in {folder}")
    shutil.rmtree(folder)
    return 0


def run(command: Sequence[str], folder: Path, **variables: str) -> None:
    try:
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, timeout=SUITE_SECONDS, check=False)
    except subprocess.TimeoutExpired as error:
        raise TestbedError(f"the suite did not end within {SUITE_SECONDS} s") from error
    if done.returncode != 0:
        raise TestbedError(f"{Path(command[0]).name} exited with status {done.returncode}")


def pytest(file: Path) -> list[str]:
    return [str(tools.python_tool("pytest")), "-q", "--tb=short", "-p", "no:cacheprovider", str(file)]
