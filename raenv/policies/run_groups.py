"""The directory of runs that `raenv train --seeds N` creates."""

import os
from pathlib import Path

from raenv.catalog.registry import AGENTS


def list_run_directories(source: object) -> list[Path]:
    """Return the run directories in `source` by seed, or [] if it is not such a directory."""
    if not isinstance(source, str | os.PathLike) or (isinstance(source, str) and source in AGENTS):
        return []
    runs = (path.parent for path in Path(source).expanduser().glob("seed-*/run.json"))
    return sorted(runs, key=lambda run: (len(run.name), run.name))
