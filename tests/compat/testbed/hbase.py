"""A real HBase: master, region server and ZooKeeper in one JVM, on local files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from . import tools
from .process import LOOPBACK, Process, accepts, free_port

# For tests, which are over before the optimising compiler would pay.
QUICK_JVM = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g")


class HBase(Process):
    def __init__(
        self, folder: Path, jvm_options: Sequence[str] = QUICK_JVM, settings: Mapping[str, object] | None = None
    ) -> None:
        self.zookeeper_port = free_port()
        self.master_port = free_port()
        self.data = folder / "data" / "hbase" / "data"
        self._configuration = folder / "conf"
        self._configuration.mkdir(parents=True, exist_ok=True)
        write_site(
            self._configuration / "hbase-site.xml",
            {
                "hbase.tmp.dir": folder / "data",
                "hbase.zookeeper.quorum": LOOPBACK,
                "hbase.zookeeper.property.clientPort": self.zookeeper_port,
                "hbase.master.port": self.master_port,
                "hbase.regionserver.port": free_port(),
                "hbase.master.ipc.address": LOOPBACK,
                "hbase.regionserver.ipc.address": LOOPBACK,
                "hbase.master.hostname": "localhost",
                "hbase.unsafe.regionserver.hostname": "localhost",
                "hbase.master.info.port": -1,
                "hbase.regionserver.info.port": -1,
                "hbase.thrift.info.port": -1,
                "hbase.unsafe.stream.capability.enforce": "false",
                # On a busy machine a late ZooKeeper heartbeat would otherwise end the server.
                "hbase.zookeeper.property.tickTime": 6000,
                **(settings or {}),
            },
        )
        java = tools.java(self._configuration, options=jvm_options)
        super().__init__([*java, "org.apache.hadoop.hbase.master.HMaster", "start"], folder / "hbase.log")

    def wait_ready(self) -> None:
        self.wait_until("HBase was ready", lambda: "Master has completed initialization" in self.log_text())

    def start_thrift(self, port: int) -> Process:
        """Starts HBase's Thrift gateway, buffered and binary."""
        arguments = ["org.apache.hadoop.hbase.thrift.ThriftServer", "start", "-b", LOOPBACK, "-p", str(port)]
        java = tools.java(self._configuration, options=QUICK_JVM)
        gateway = Process([*java, *arguments], self.log.with_name("thrift.log"))
        try:
            gateway.wait_until("the Thrift gateway listened", lambda: accepts(port))
        except BaseException:
            gateway.kill()
            raise
        return gateway


def write_site(path: Path, settings: Mapping[str, object]) -> None:
    root = ElementTree.Element("configuration")
    for name, value in settings.items():
        entry = ElementTree.SubElement(root, "property")
        ElementTree.SubElement(entry, "name").text = name
        ElementTree.SubElement(entry, "value").text = str(value)
    ElementTree.ElementTree(root).write(path)
