"""A checksum of the C sources. The build reads this file too, so it imports nothing of ours."""

from pathlib import Path
from zlib import crc32


def checksum(folder: Path) -> int:
    """Return a number that changes with any C file in the folder, and fits a C int."""
    return crc32(b"".join(path.read_bytes() for path in sorted(folder.glob("*.[ch]")))) >> 1
