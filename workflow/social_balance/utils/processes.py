"""Keeps a process from outliving its parent."""

import os
import threading
import time
from contextlib import suppress

_POLL_SECONDS = 0.1


def exit_with_parent() -> None:
    """Exit when the parent process dies, so that an orphaned job releases its memory and GPUs."""
    parent_pid = os.getppid()

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_POLL_SECONDS)
        import psutil

        for child in psutil.Process().children(recursive=True):  # such as vLLM workers that are still loading
            with suppress(psutil.Error):
                child.kill()
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
