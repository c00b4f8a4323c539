"""Times the file reader, and takes its peak memory, on long CSV files that it writes first.

python benchmarks/reading.py [--rows 1000000 10000000] [--rows-per-series 500]
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

import numpy as np
import polars as pl

from rollcast.readers import read_file
from rollcast_core.file_options import FileOptions
from rollcast_core.time.clock import HOUR

Result = TypeVar("Result")

_START = 1_700_000_000_000_000 // HOUR * HOUR
_ROWS_PER_WRITE = 1_000_000


def write_file(path: Path, rows: int, series: int) -> None:
    """Rows come by time and then by series, as from a feed, so that the reader has to sort them."""
    random = np.random.default_rng(0)
    with path.open("wb") as file:
        for first in range(0, rows, _ROWS_PER_WRITE):
            hour, owner = np.divmod(np.arange(first, min(first + _ROWS_PER_WRITE, rows)), series)
            pl.DataFrame(
                {
                    "series_id": "meter-" + pl.Series(owner).cast(pl.String),
                    "timestamp": pl.Series(_START + hour * HOUR).cast(pl.Datetime("us")),
                    "value": random.normal(100, 20, len(hour)).round(3),
                }
            ).write_csv(file, include_header=first == 0, datetime_format="%Y-%m-%d %H:%M:%S")


def measure(path: Path, rows: int) -> tuple[float, float]:
    """Seconds, and the process's peak memory in GB."""
    start = time.perf_counter()
    table = read_file(path, FileOptions()).table
    seconds = time.perf_counter() - start
    assert sum(len(series.target) for series in table.series.values()) == rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_fresh_process(work: Callable[[], Result]) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--rows-per-series", type=int, default=500)
    arguments = parser.parse_args()
    print("| Rows | Series | File, MB | Seconds | Peak memory, GB |\n|---|---|---|---|---|")
    for rows in arguments.rows:
        series = max(rows // arguments.rows_per_series, 1)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "long.csv"
            in_fresh_process(partial(write_file, path, rows, series))
            seconds, peak = in_fresh_process(partial(measure, path, rows))
            print(f"| {rows:,} | {series:,} | {path.stat().st_size / 1e6:.0f} | {seconds:.1f} | {peak:.2f} |")


if __name__ == "__main__":
    main()
