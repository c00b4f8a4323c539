"""What pyproject.toml declares, by the names that are imported."""

import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
PACKAGES = [ROOT / folder for folder in PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]
_IMPORTED_AS = {"chronos_forecasting": "chronos", "protobuf": "google", "pywavelets": "pywt"}


def modules(requirements):
    """The top-level module of each requirement, other than Rollcast's own extras."""
    names = {re.match(r"[\w.-]+", requirement)[0].lower().replace("-", "_") for requirement in requirements}
    return {_IMPORTED_AS.get(name, name) for name in names} - {"rollcast"}


BASE = modules(PYPROJECT["project"]["dependencies"])
EXTRAS = {extra: modules(listed) for extra, listed in PYPROJECT["project"]["optional-dependencies"].items()}
NOT_FOR_SERVING = modules(PYPROJECT["tool"]["rollcast"]["not-for-serving"])
