"""Our Java that is compiled once for each of HBase's clients: which sources go with which jars."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import tools
from .hbase import QUICK_JVM


@dataclass(frozen=True)
class Program:
    name: str
    jars: str
    sources: Sequence[str]
    """Folders and files in tests/compat."""
    release: int = 8

    def classes(self) -> Path:
        sources = (tools.COMPAT / source for source in self.sources)
        return tools.java_classes(f"{self.name}-classes", *sources, jars=self.jars, release=self.release)

    def java(self, options: Sequence[str] = ()) -> list[str]:
        java = tools.java_8 if self.release == 8 else tools.java
        return java(self.classes(), jars=self.jars, options=[*QUICK_JVM, *options])

    def tests(self) -> list[str]:
        files = (file for source in self.sources for file in (tools.COMPAT / source).glob("*Test.java"))
        return sorted(f"clients.{file.stem}" for file in files)


def _client(version: str, artifact: str = "hbase-client") -> Program:
    major, minor = map(int, version.split(".")[:2])
    folders = ["support", "fixture", "all", "api-1" if major == 1 else "api-2"]
    if (major, minor) >= (1, 4):
        folders.append("since-1.4")
    jars = f"{artifact}@{version}"
    return Program(jars, jars, [f"clients/{folder}" for folder in folders])


def _differential(version: str, jars: str, *adapters: str) -> Program:
    sources = ["clients/support", *(f"differential/{folder}" for folder in ("all", *adapters))]
    return Program(f"differential-{version}", jars, sources, release=17)


CLIENTS = {
    "java-1.2": _client("1.2.12"),
    "java-1.4": _client("1.4.14"),
    "java-2.2": _client("2.2.7"),
    "java-2.6": _client("2.6.4"),
    "java-3.0": _client("3.0.0-beta-1"),
    "asynchbase": Program(
        "asynchbase",
        "asynchbase",
        ["clients/support", "clients/fixture", "clients/api-2/Api.java", "clients/asynchbase"],
    ),
}
MORE_CLIENTS = {
    "java-1.7": _client("1.7.2"),
    "java-2.1": _client("2.1.10"),
    "java-2.3": _client("2.3.7"),
    "java-2.4": _client("2.4.18"),
    "shaded-1.2": _client("1.2.6", "hbase-shaded-client"),
    "shaded-1.4": _client("1.4.14", "hbase-shaded-client"),
    "shaded-2.2": _client("2.2.7", "hbase-shaded-client"),
}
DIFFERENTIAL = {
    "1.2": _differential("1.2", "hbase-client@1.2.12", "api-1", "before-1.4"),
    "1.4": _differential("1.4", "hbase-client@1.4.14", "api-1", "since-1.4"),
    "2.6": _differential("2.6", "", "api-2", "since-1.4"),
}
