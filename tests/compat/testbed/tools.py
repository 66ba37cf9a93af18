"""Installs the outside clients and HBase, and compiles our Java against them, under target/compat."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from .process import TestbedError

COMPAT = Path(__file__).resolve().parents[1]
ROOT = COMPAT.parents[1]
INSTALLED = ROOT / "target" / "compat"

_OPENED_PACKAGES = [
    *("java.io", "java.lang", "java.lang.reflect", "java.nio", "java.util", "java.util.concurrent"),
    *("jdk.internal.misc", "jdk.internal.ref", "sun.nio.ch"),
]


def require(program: str, package: str) -> str:
    path = shutil.which(program)
    if path is None:
        raise TestbedError(f"{program} is not on PATH: install {package}")
    return path


def _built(name: str, inputs: Sequence[Path], build: Callable[[Path], None]) -> Path:
    """Returns the folder `name`, first building it afresh if its inputs have changed."""
    INSTALLED.mkdir(parents=True, exist_ok=True)
    folder = INSTALLED / name
    digest = hashlib.sha256(b"".join(bytes(path) + path.read_bytes() for path in inputs)).hexdigest()
    with open(INSTALLED / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        stamp = folder / "inputs.sha256"
        if not stamp.exists() or stamp.read_text() != digest:
            print(f"preparing {folder.relative_to(ROOT)}", file=sys.stderr, flush=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except subprocess.CalledProcessError as error:
                raise TestbedError(f"{Path(error.cmd[0]).name} failed while preparing {name}") from error
            stamp.write_text(digest)
    return folder


def _class_path_file() -> Path:
    def fetch(folder: Path) -> None:
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={folder / 'class-path'}"]
        subprocess.run(
            [require("mvn", "Maven"), "-B", "-q", "-f", COMPAT / "pom.xml", *goal], stdout=sys.stderr, check=True
        )

    return _built("jars", [COMPAT / "pom.xml"], fetch) / "class-path"


def class_path() -> str:
    """HBase, its Thrift gateway, CopyTable, YCSB's core and JUnit."""
    return _class_path_file().read_text().strip()


def java(*folders: Path, options: Sequence[str] = ()) -> list[str]:
    """The start of a command that runs a class from `folders` or from the jars."""
    return [
        require("java", "a JDK, 17 or later"),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
        f"-Dlog4j.configuration={(COMPAT / 'log4j.properties').as_uri()}",
        *options,
        "-cp",
        os.pathsep.join([*map(str, folders), class_path()]),
    ]


def java_classes(name: str, source: Path) -> Path:
    """Compiles `source`. Any of javac's warnings fails it, except those about the jars themselves."""
    files = sorted(source.rglob("*.java"))

    def compile_into(folder: Path) -> None:
        flags = ["-Xlint:all,-path,-classfile", "-Werror", "-proc:none", "-cp", class_path(), "-d", str(folder)]
        subprocess.run([require("javac", "a JDK, 17 or later"), *flags, *files], check=True)

    return _built(name, [_class_path_file(), *files], compile_into)


def python_tool(name: str) -> Path:
    """A program in the virtual environment that holds the Python clients and linters."""
    requirements = COMPAT / "requirements.txt"

    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        pip = [str(folder / "bin" / "pip"), "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "-r", str(requirements)], check=True)

    return _built("python", [requirements], install) / "bin" / name


def rangebase_binary(profile: str) -> Path:
    path = Path(os.environ.get("RANGEBASE_BIN") or ROOT / "target" / profile / "rangebase")
    if not path.is_file():
        raise TestbedError(f"{path} does not exist: build it, or set RANGEBASE_BIN")
    return path.resolve()
