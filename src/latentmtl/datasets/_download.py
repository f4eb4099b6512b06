"""The cache of downloaded files."""

import os
from pathlib import Path

import pooch

from latentmtl.datasets._sources import DataSource

DataHome = str | os.PathLike[str] | None


def fetch_files(
    source: DataSource, data_home: DataHome, download_if_missing: bool
) -> dict[str, Path]:
    """Return the verified local copy of each of a data set's files, by name."""
    home = data_home or os.environ.get("LATENTMTL_DATA") or pooch.os_cache("latentmtl")
    folder = Path(home).expanduser() / source.folder
    missing = [name for name in source.checksums if not (folder / name).exists()]
    if missing and not download_if_missing:
        raise FileNotFoundError(
            f"{folder / missing[0]} is missing and download_if_missing=False. Pass "
            "download_if_missing=True, or point data_home or LATENTMTL_DATA at a cache that has it."
        )
    cache = pooch.create(
        path=folder,
        base_url=source.base_url,
        registry=source.checksums,
        allow_updates=bool(download_if_missing),
    )
    return {name: Path(cache.fetch(name)) for name in source.checksums}
