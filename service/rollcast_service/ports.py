import socket
from collections.abc import Callable
from dataclasses import dataclass

from rollcast_core.errors import RollcastError


def require_free_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=_family(host)).close()
    except (OSError, OverflowError) as error:
        raise RollcastError(f"cannot listen on {host}, port {port} ({error}): choose another --port") from None


@dataclass(frozen=True)
class SocketOfItsOwn:
    """Turns into a new socket in each worker that it is sent to, and Linux deals connections out among those.

    On one shared socket, the worker that wakes first accepts a whole burst of connections, and keeps them.
    """

    host: str
    port: int

    def __reduce__(self) -> tuple[Callable[[str, int], socket.socket], tuple[str, int]]:
        return _bind_beside_others, (self.host, self.port)


def _bind_beside_others(host: str, port: int) -> socket.socket:
    """It does not listen yet, so it gets no connection until its worker is ready."""
    bound = socket.socket(_family(host), socket.SOCK_STREAM, socket.IPPROTO_TCP)
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        bound.setsockopt(socket.SOL_SOCKET, option, 1)
    bound.bind((host, port))
    return bound


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
