"""pyproject.toml declares what the source imports, and no more."""

import ast
import sys

from tests.dependencies import BASE, EXTRAS, PACKAGES, ROOT, modules

DECLARED = BASE.union(*EXTRAS.values())
# These need no import of ours: redis-py, uvicorn, torch's exporter and zoneinfo load them.
LOADED_BY_OTHERS = {"hiredis", "httptools", "uvloop", "onnxscript", "tzdata"}


def third_party_imports():
    names = set()
    for file in (file for package in PACKAGES for file in package.rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    own = {package.name for package in PACKAGES}
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names - own


def test_what_the_source_imports_is_what_is_declared():
    assert third_party_imports() | LOADED_BY_OTHERS == DECLARED


def test_each_dependency_is_pinned_by_its_version_alone():
    pins = (ROOT / "constraints.txt").read_text().splitlines()
    assert [pin for pin in pins if "==" not in pin or "/" in pin] == []
    assert DECLARED - modules(pins) == set()
