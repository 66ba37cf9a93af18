"""Rangebase's servers as real processes."""

import json
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from .process import LOOPBACK, Process, TestbedError, accepts, free_port


class Server(Process):
    """`role` is the subcommand. `ports` names those to open beside the main one, such as "hbase"."""

    def __init__(
        self, binary: Path, folder: Path, role: str, flags: Sequence[str] = (), ports: Sequence[str] = ()
    ) -> None:
        self.binary = binary
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.ports = {name: free_port() for name in ports}
        self.data = folder / "data"
        folder.mkdir(parents=True, exist_ok=True)
        listens = [f"--{name}-listen={LOOPBACK}:{port}" for name, port in self.ports.items()]
        command = [str(binary), role, "--data", str(self.data), "--listen", self.address, *listens, *flags]
        super().__init__(command, folder / f"{role}.log")

    def wait_listening(self) -> None:
        ports = [self.port, *self.ports.values()]
        self.wait_until("it listened", lambda: all(map(accepts, ports)), poll=0.005)

    def wait_ready(self) -> None:
        self.wait_listening()
        self.cli("status", "--wait", "120s")

    def cli(self, *arguments: object) -> list[dict[str, Any]]:
        """Runs a client command on this master or standalone server, and returns the objects that it printed."""
        return run_cli(self.binary, "--cluster", self.address, *arguments)


def run_cli(binary: Path, *arguments: object) -> list[dict[str, Any]]:
    words = [str(argument) for argument in arguments]
    done = subprocess.run(
        [binary, "--format", "json", "--timeout", "60s", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise TestbedError(f"rangebase {' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()]


class Cluster:
    """A master and region servers, which `stack` stops."""

    def __init__(
        self,
        stack: ExitStack,
        binary: Path,
        folder: Path,
        size: int,
        flags: Sequence[str] = (),
        ports: Sequence[str] = (),
    ) -> None:
        self._stack, self._folder, self._flags, self._ports = stack, folder, flags, ports
        self.master = stack.enter_context(Server(binary, folder / "master", "master"))
        self.servers: list[Server] = []
        self.master.wait_listening()
        for _ in range(size):
            self.add_server()
        self.master.wait_ready()

    def add_server(self) -> Server:
        folder = self._folder / f"server-{len(self.servers) + 1}"
        flags = ["--cluster", self.master.address, *self._flags]
        server = self._stack.enter_context(Server(self.master.binary, folder, "regionserver", flags, self._ports))
        self.servers.append(server)
        server.wait_listening()
        self.master.wait_ready()
        server.wait_until("it joined", lambda: server.address in self._members())
        return server

    def _members(self) -> list[str]:
        return [server["address"] for server in self.master.cli("status")[0]["servers"]]
