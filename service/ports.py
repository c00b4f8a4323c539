import socket

from forecast_core.errors import RollcastError


def require_free_port(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except (OSError, OverflowError) as error:
        raise RollcastError(f"cannot listen on {host}, port {port} ({error}): choose another --port") from None
