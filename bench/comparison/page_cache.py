"""Gives the page cache to one contender's files, as it cannot hold those of all."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path


def fill_with(own: Path, everyone: Sequence[Path]) -> None:
    os.sync()
    for folder in everyone:
        for file in _files(folder) if folder != own else ():
            os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
    with open(os.devnull, "wb") as nowhere:
        for file in _files(own):
            while os.sendfile(nowhere.fileno(), file, None, 1 << 30):
                pass


def _files(folder: Path) -> Iterator[int]:
    for path in folder.rglob("*"):
        # A compaction may have removed it since.
        with suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
            yield file.fileno()
