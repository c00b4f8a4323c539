"""Runs the command line, as `python -m rollcast`."""

import sys

from rollcast.cli import main

if __name__ == "__main__":
    sys.exit(main())
