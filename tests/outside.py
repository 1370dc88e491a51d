"""The location of the third-party data files, which are not in the repository."""

import os
from pathlib import Path


def shared():
    return Path(os.environ["ZOO_SHARED_DATA"])
