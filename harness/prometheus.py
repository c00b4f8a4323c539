"""A real Prometheus on a port of its own."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.processes import free_port
from harness.servers import WebServer


class Prometheus(WebServer):
    def __init__(self, folder: Path, config: Mapping[str, object] | Path, *options: object) -> None:
        if not isinstance(config, Path):
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "prometheus.yaml").write_text(json.dumps(config))  # JSON is YAML
            config = folder / "prometheus.yaml"
        port = free_port()
        command = [
            "prometheus",
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'tsdb'}",
            f"--web.listen-address=127.0.0.1:{port}",
            *options,
        ]
        super().__init__(command, folder, port, "/-/ready")

    def query(self, expression: str) -> list[dict[str, Any]]:
        """The instant vector: one `{"metric": labels, "value": [time, text]}` a series."""
        reply = self.http.post("/api/v1/query", data={"query": expression}).json()
        if reply["status"] != "success":
            raise ValueError(f"{expression}: {reply['error']}")
        return list(reply["data"]["result"])
