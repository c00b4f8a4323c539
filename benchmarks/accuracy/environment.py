"""A virtual environment for the packages that Rollcast's own cannot hold: statsforecast needs an older pandas."""

import subprocess
import venv
from functools import cache
from pathlib import Path

_HERE = Path(__file__).parent
TOOLS = _HERE.parents[1] / ".tools"


@cache
def peers_python() -> Path:
    """Returns the environment's interpreter, after installing whatever is missing."""
    python = TOOLS / "peers" / "bin" / "python"
    if not python.exists():
        venv.create(TOOLS / "peers", with_pip=True)
    requirements = _HERE / "peer-requirements.txt"
    subprocess.run([python, "-m", "pip", "install", "--no-compile", "-qr", requirements], check=True)
    return python
