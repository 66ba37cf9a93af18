"""Starts the applications that are servers, on loopback only. `zookeeper` is the database's HOST:PORT."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from testbed import tools
from testbed.hbase import QUICK_JVM, HBase, write_site
from testbed.process import LOOPBACK, Process, accepts

Running = AbstractContextManager[None]


class _OnSparkServerJars(Process):
    def __init__(self, command: Sequence[str | Path], log: Path) -> None:
        java = tools.java_8(log.with_name("conf"), jars="spark-server", options=QUICK_JVM)
        super().__init__([*java, *command[-2:]], log)


class HBaseForSpark(HBase, _OnSparkServerJars):
    """The testbed's HBase with its settings, main class and argument, on the jars that can run hbase-spark's filter."""


def opentsdb(folder: Path, zookeeper: str, port: int) -> Running:
    folder.mkdir()
    # It will not start without the script that draws its graphs.
    (folder / "mygnuplot.sh").touch(mode=0o755)
    shutil.copy(Path(__file__).with_name("logback.xml"), folder)
    # The only default that is changed.
    (folder / "opentsdb.conf").write_text("tsd.http.query.allow_delete = true\n")
    flags = {
        "config": folder / "opentsdb.conf",
        "zkquorum": zookeeper,
        "bind": LOOPBACK,
        "port": port,
        "staticroot": folder,
        "cachedir": folder / "cache",
    }
    java = tools.java_8(folder, jars="opentsdb", options=QUICK_JVM)
    arguments = [f"--{name}={value}" for name, value in flags.items()]
    return _serving([*java, "net.opentsdb.tools.TSDMain", *arguments], folder, port)


def rest_gateway(folder: Path, zookeeper: str, port: int) -> Running:
    _configure_gateway(folder, zookeeper)
    jars = map(Path, tools.class_path("hbase-rest").split(os.pathsep))
    java = tools.java(folder, *jars, options=[*QUICK_JVM, f"-Djava.io.tmpdir={folder}"])
    return _serving([*java, "org.apache.hadoop.hbase.rest.RESTServer", "start", "-p", str(port)], folder, port)


def thrift_2_gateway(folder: Path, zookeeper: str, port: int) -> Running:
    _configure_gateway(folder, zookeeper)
    arguments = ["org.apache.hadoop.hbase.thrift2.ThriftServer", "start", "-b", LOOPBACK, "-p", str(port)]
    return _serving([*tools.java(folder, options=QUICK_JVM), *arguments], folder, port)


def _configure_gateway(folder: Path, zookeeper: str) -> None:
    settings = {
        "hbase.zookeeper.quorum": zookeeper,
        "hbase.rest.host": LOOPBACK,
        "hbase.rest.info.port": -1,
        "hbase.thrift.info.port": -1,
    }
    folder.mkdir()
    write_site(folder / "hbase-site.xml", settings)


@contextmanager
def _serving(command: Sequence[str], folder: Path, port: int) -> Iterator[None]:
    with Process(command, folder / "output.log") as server:
        server.wait_until("it listened", lambda: accepts(port), seconds=120)
        yield
