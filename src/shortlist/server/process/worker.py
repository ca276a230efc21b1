"""The main module of a supervised worker. Its one line of output is `ready`, or why it is not."""

import os
import pickle
import shutil
import signal
import socket
import sys
import threading

from shortlist.errors import ShortlistError
from shortlist.monitoring.board import BOARD
from shortlist.server.process.ports import Ports
from shortlist.server.process.supervisor import READY
from shortlist.server.process.wiring import run_worker
from shortlist.server.telemetry import logs


def _stop_with_parent(orphaned: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    orphaned.set()
    os.kill(os.getpid(), signal.SIGTERM)


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    settings, sockets, work, pages = pickle.load(sys.stdin.buffer)
    BOARD.join(pages, work.place)
    for page in pages:
        os.close(page)
    logs.configure(settings.log_level)
    orphaned = threading.Event()
    threading.Thread(target=_stop_with_parent, args=[orphaned], daemon=True).start()
    ports = Ports(*(socket.socket(fileno=number) for number in sockets))
    try:
        run_worker(settings, ports, work, lambda: print(READY, flush=True))
    except ShortlistError as error:
        print(*str(error).splitlines(), flush=True)
        sys.exit(1)
    finally:
        if orphaned.is_set():
            shutil.rmtree(work.folder, ignore_errors=True)


if __name__ == "__main__":
    _main()
