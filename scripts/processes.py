"""Child processes that never outlive ./dev."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
GRACE_SECONDS = 5

_servers: set[int] = set()


def supervise() -> None:
    # Orphans become our children rather than init's, so even a daemon can be found and ended.
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)


def run(*command: str | Path, **options: Any) -> int:
    """Run a command to its end, end whatever it left running, and return its exit status."""
    seen: set[int] = set()
    try:
        child = _spawn(command, **options)
        # Waiting for any child reaps adopted orphans, which a test would otherwise take for alive.
        while (ended := os.wait())[0] != child.pid:
            pass
        child.returncode = os.waitstatus_to_exitcode(ended[1])
        return child.returncode if child.returncode >= 0 else 128 - child.returncode
    except KeyboardInterrupt:
        # The terminal has told the command too: let it print its summary and stop its own children.
        seen = _descendants()
        with suppress(subprocess.TimeoutExpired, UnboundLocalError):
            child.wait(GRACE_SECONDS)
        raise
    finally:
        _end_descendants(seen)


@contextmanager
def background(*command: str | Path, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    try:
        with log.open("w") as output:
            # In a session of its own, Ctrl-C does not take a server away from clients still stopping.
            server = _spawn(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True)
        _servers.add(server.pid)
        yield server
    finally:
        _servers.clear()
        _end_descendants(set())


def _spawn(command: tuple[str | Path, ...], **options: Any) -> subprocess.Popen[bytes]:
    return subprocess.Popen(command, preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGTERM), **options)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _stop(number: int, frame: object) -> None:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        with subprocess.Popen(["ps", "-A", "-o", "pid=", "-o", "ppid="], stdout=subprocess.PIPE) as ps:
            rows = map(bytes.split, ps.communicate()[0].splitlines())
            return {int(pid): int(parent) for pid, parent in rows if int(pid) != ps.pid}
    parents = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            parents[int(pid)] = int(Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[1])
    return parents


def _descendants(*seen: int) -> set[int]:
    """Return all beneath us but the servers. Off Linux, an orphan is known only if `seen` before."""
    parents = _parents()
    children = defaultdict(list)
    for pid, parent in parents.items():
        children[parent].append(pid)
    found = set()
    pending = [*children[os.getpid()], *(pid for pid in seen if pid in parents)]
    while pending:
        if (pid := pending.pop()) not in _servers:
            found.add(pid)
            pending += children[pid]
    return found


def _end_descendants(seen: set[int]) -> None:
    # A second Ctrl-C must not cut the clean-up short.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        for number in (signal.SIGTERM, signal.SIGKILL):
            told: set[int] = set()
            deadline = time.monotonic() + GRACE_SECONDS
            while (seen := _descendants(*seen)) and time.monotonic() < deadline:
                for pid in seen - told:
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, number)
                told |= seen
                time.sleep(0.05)
                with suppress(ChildProcessError):
                    while os.waitpid(-1, os.WNOHANG)[0]:
                        pass
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
