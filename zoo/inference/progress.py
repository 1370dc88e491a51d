"""A progress bar for terminals and notebooks, which is hidden in redirected output."""

import sys
import threading

from tqdm import tqdm


class Progress(tqdm):
    # tqdm's monitor thread and lock would outlive a terminated worker.
    monitor_interval = 0

    def __init__(self, title: str, total: int, show: bool) -> None:
        # A notebook shows standard error in red, like a warning.
        file = sys.stdout if _is_notebook_stream(sys.stdout) else sys.stderr
        is_interactive = _is_notebook_stream(file) or (file is not None and file.isatty())
        bar_format = "{desc:<10} {percentage:3.0f}%|{bar:30}| {elapsed}<{remaining}"
        disable = not (show and is_interactive)
        super().__init__(desc=title, total=total, disable=disable, bar_format=bar_format, file=file)


def _is_notebook_stream(file: object) -> bool:
    iostream = sys.modules.get("ipykernel.iostream")
    return iostream is not None and isinstance(file, iostream.OutStream)


Progress.set_lock(threading.RLock())
