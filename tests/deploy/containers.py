"""Stands in for Docker: a container's own command and settings, as a plain process on folders and loopback ports."""

import json
import os
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCKERFILE = ROOT / "docker" / "Dockerfile"
SCRIPTS = ROOT / "docker" / "bin"
PATH = os.pathsep.join([str(SCRIPTS), str(Path(sys.executable).parent), os.environ["PATH"]])


def instructions(target):
    """The Dockerfile's (keyword, text) pairs for a stage, after those of the stages that it builds on."""
    stages = {}
    for line in DOCKERFILE.read_text().replace("\\\n", " ").splitlines():
        keyword, _, text = line.partition(" ")
        if keyword == "FROM":
            parent, _, name = text.split()
            stage = stages[name] = list(stages.get(parent, [("FROM", parent)]))
        elif keyword.isupper():
            stage.append((keyword, text))
    return stages[target]


def last(keyword, target):
    return [text for found, text in instructions(target) if found == keyword][-1]


def replace_all(text, replacements):
    """In one pass, and only whole paths or addresses."""
    choices = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.])({choices})(?![\w-])", lambda match: str(replacements[match[1]]), text)


class Container:
    """Each mount is a link under a root of its own, so a path that the service does not mount leads nowhere."""

    def __init__(self, name, service, folder, ports):
        self._service, self.root = service, folder / name
        self._places = {address: f"127.0.0.1:{port}" for address, port in ports.items()}
        for mount in service["volumes"]:
            source = folder / "volumes" / mount["source"]  # the source of a bind mount is absolute
            if mount["type"] == "volume":
                source.mkdir(parents=True, exist_ok=True)
            link = self.root / mount["target"].lstrip("/")
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source)
            top = Path(mount["target"]).parts[1]
            self._places[f"/{top}"] = self.root / top

    def translate(self, text):
        return replace_all(text, self._places)

    @property
    def command(self):
        command = self._service["command"] or json.loads(last("CMD", self._service["build"]["target"]))
        return [self.translate(word) for word in command]

    @property
    def env(self):
        return {"PATH": PATH} | {
            name: self.translate(value) for name, value in self._service.get("environment", {}).items()
        }
