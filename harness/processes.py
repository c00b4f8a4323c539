import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import psutil

Found = TypeVar("Found")

_ports_given: set[int] = set()


def free_port() -> int:
    while True:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port: int = listener.getsockname()[1]
        if port not in _ports_given:
            _ports_given.add(port)
            return port


def wait_for(condition: Callable[[], Found | None], seconds: float = 60) -> Found:
    """The first true result. The limit only ends a hang: it is no measure of speed."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still false after {seconds} s: {condition}")
        time.sleep(0.02)
    return found


def has_ended(process: psutil.Process) -> bool:
    """An orphan that has ended stays a zombie until init collects it, which in a container may be never."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Process:
    """A child in a process group of its own, so that its workers end with it."""

    def __init__(self, command: Sequence[object], folder: Path, env: Mapping[str, str] | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.command, self.folder = list(map(str, command)), folder
        self._env = {name: text for name, text in os.environ.items() if not name.startswith("ROLLCAST_")} | dict(
            env or {}
        )
        self._log = folder / f"{Path(self.command[0]).name}-{time.time_ns()}.log"

    def is_ready(self) -> bool:
        return True

    def start(self) -> Self:
        with self._log.open("ab") as log:
            self.child = subprocess.Popen(
                self.command, cwd=self.folder, env=self._env, stdout=log, stderr=log, start_new_session=True
            )
        try:
            wait_for(lambda: self.child.poll() is not None or self.is_ready(), 120)
            if self.child.poll() is not None:
                raise RuntimeError(f"{self.command} ended with {self.child.returncode}:\n{self.log}")
        except BaseException:
            self.kill()
            raise
        return self

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def stop(self) -> int:
        self.child.terminate()
        return self.child.wait(60)

    def kill(self) -> None:
        if self.child.returncode is None:
            descendants = psutil.Process(self.child.pid).children(recursive=True)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.child.pid, signal.SIGKILL)
            for descendant in descendants:  # some servers give their workers a group of their own
                with contextlib.suppress(psutil.NoSuchProcess):
                    descendant.kill()
            self.child.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
