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


def _class_path_file(jars: str = "") -> Path:
    name, _, version = jars.partition("@")
    pom = COMPAT / "jars" / f"{name}.xml" if jars else COMPAT / "pom.xml"
    poms = [pom, pom.with_name("parent.xml")] if "<parent>" in pom.read_text() else [pom]

    def fetch(folder: Path) -> None:
        goal = ["dependency:build-classpath", f"-Dmdep.outputFile={folder / 'class-path'}", f"-Dwanted={version}"]
        subprocess.run([require("mvn", "Maven"), "-B", "-q", "-f", pom, *goal], stdout=sys.stderr, check=True)

    return _built(f"jars-{jars}" if jars else "jars", poms, fetch) / "class-path"


def class_path(jars: str = "") -> str:
    """What `jars/NAME.xml` lists, for NAME or NAME@VERSION.

    By default HBase, its Thrift gateway, CopyTable, YCSB's core and JUnit.
    """
    return _class_path_file(jars).read_text().strip()


def java_8(*folders: Path, jars: str, options: Sequence[str] = ()) -> list[str]:
    """Like `java`, for the programs that run on no later Java."""
    home = Path(os.environ.get("JAVA8_HOME") or Path.home() / ".cache" / "rangebase" / "java-8")
    if not (home / "bin" / "java").is_file():
        raise TestbedError(f"{home} holds no Java 8: run `scripts/setup compat`, or set JAVA8_HOME")
    logging = f"-Dlog4j.configuration={(COMPAT / 'log4j.properties').as_uri()}"
    paths = os.pathsep.join([*map(str, folders), class_path(jars)])
    return [str(home / "bin" / "java"), logging, *options, "-cp", paths]


def java(*folders: Path, jars: str = "", options: Sequence[str] = ()) -> list[str]:
    """The start of a command that runs a class from `folders` or from the jars."""
    return [
        require("java", "a JDK, 17 or later"),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED_PACKAGES),
        "-Dorg.apache.hbase.thirdparty.io.netty.tryReflectionSetAccessible=true",
        f"-Dlog4j.configuration={(COMPAT / 'log4j.properties').as_uri()}",
        *options,
        "-cp",
        os.pathsep.join([*map(str, folders), class_path(jars)]),
    ]


def java_classes(name: str, *sources: Path, jars: str = "", release: int = 17) -> Path:
    """Compiles the folders and files. Any of javac's warnings fails it, but those on the jars and the release's age."""
    files = sorted(file for source in sources for file in (source.rglob("*.java") if source.is_dir() else [source]))

    def compile_into(folder: Path) -> None:
        flags = ["-Xlint:all,-path,-classfile,-options", "-Werror", "-proc:none", "-encoding", "UTF-8"]
        flags += ["--release", str(release), "-cp", class_path(jars), "-d", str(folder)]
        subprocess.run([require("javac", "a JDK, 17 or later"), *flags, *files], check=True)

    return _built(name, [_class_path_file(jars), *files], compile_into)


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
