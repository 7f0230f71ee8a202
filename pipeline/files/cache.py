"""Where this machine keeps what can be fetched or computed again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "shardline"
    return Path(os.environ.get("SHARDLINE_CACHE") or default).expanduser().absolute()
