"""Progress messages and warnings, on stderr. `logging.getLogger("edgekit").setLevel("ERROR")` silences them."""

import logging
import sys


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live bar swaps sys.stderr to keep messages above it.
        print(self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("edgekit")
log.addHandler(_Stderr())
log.propagate = False
if log.level == logging.NOTSET:
    log.setLevel(logging.INFO)
