"""Sets the clock of the books in a running handler. A rule of TPV's loads this file there."""

import time
from contextlib import suppress
from pathlib import Path

from accounting.ledger import Ledger

FILE_NAME = "books-clock"


def follow(directory):
    """While the file is there, the ledger's time is the one in it. Galaxy and Slurm keep theirs."""

    def clock():
        with suppress(FileNotFoundError):
            return float(Path(directory, FILE_NAME).read_text())
        return time.time()

    Ledger._clock = property(lambda _: clock, lambda *_: None)
