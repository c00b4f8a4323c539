"""One address in front of servers that take turns, like a hosted Redis's endpoint."""

import select
import socket
import socketserver
import threading
from contextlib import suppress
from typing import Self


class Proxy(socketserver.ThreadingTCPServer):
    """Passes each new connection on to `target_port`. Those that are open stay where they are."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port, self.target_port = self.server_address[1], target_port

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Relay(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target_port)) as target:
            other_end = {self.request: target, target: self.request}
            while True:
                for source in select.select(list(other_end), [], [])[0]:
                    if not (received := source.recv(2**16)):
                        return
                    other_end[source].sendall(received)
