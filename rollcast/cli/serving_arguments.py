"""The arguments of the commands that run, or talk to, a service."""

from argparse import ArgumentParser
from pathlib import Path


def add_serve(parser: ArgumentParser, aggregates: tuple[str, ...], kinds: tuple[str, ...]) -> None:
    parser.epilog = (
        "Each option is also a variable, such as ROLLCAST_BATCH_SIZE. Keys come from ROLLCAST_API_KEY "
        "(read and write) and ROLLCAST_READ_KEY. Those and ROLLCAST_REDIS may end in _FILE, to name a file instead."
    )
    add = parser.add_argument
    add(
        "path", nargs="?", type=Path, metavar="PATH", help="a bundle, or a folder of them (default: the built-in model)"
    )
    add("--routes", type=Path, metavar="FILE", help="models and settings by series id (default: PATH/routes.toml)")
    add("--host", help="default: 127.0.0.1; any other than loopback needs a key")
    add("--port", type=int, help="default: 8000")
    add("--workers", type=int, metavar="N", help="processes (default: 1)")
    add("--redis", metavar="URL", help="keep the series in Redis")
    add("--allow-volatile-redis", action="store_true", default=None, help="accept a Redis that may lose points")
    add("--data", type=Path, metavar="DIR", help="the embedded store, without --redis (default: rollcast-data)")
    add("--namespace", metavar="NAME", help="keep the series apart from other services' in the same store")
    add("--device", choices=("auto", "cpu", "cuda", "tensorrt"))
    add("--precision", choices=("auto", "fp32", "fp16", "int8"), help="auto: FP16 on a GPU, INT8 on a CPU")
    add("--buffer", type=int, metavar="N", help="points kept for each series (default: 500, or what a model needs)")
    add("--shrink-buffer", action="store_true", default=None, help="let --buffer lower the store's capacity")
    add("--max-series", type=int, metavar="N", help="new series beyond this many are refused (default: 20000000)")
    add("--expire-after", metavar="DURATION", help="forget a series with no write for this long (default: never)")
    add("--shorten-expiry", action="store_true", default=None, help="let --expire-after shorten the store's expiry")
    add("--max-requests", type=int, metavar="N", help="in progress in each worker before a 503 (default: 1024)")
    add("--no-scoring", dest="scoring", action="store_false", default=None, help="do not score forecasts")
    add("--batch-size", type=int, metavar="N", help="default: 64")
    add("--batch-interval", type=float, metavar="SECONDS", help="between sweeps of changed series (default: 1)")
    add("--timezone", metavar="ZONE", help="of timestamps with no offset (default: the models', else UTC)")
    add = parser.add_argument_group("for all but trained models, which have their own").add_argument
    add("--step", help="default: each series' own")
    add("--horizon", help="steps, or a duration such as 48h (default: follows the step)")
    add("--aggregate", choices=aggregates, help="how finer points make up a step")
    add("--kind", choices=kinds, help="what the series measure (default: told from each one's points)")


def add_push(parser: ArgumentParser) -> None:
    parser.epilog = "The key, if the service needs one, comes from ROLLCAST_API_KEY."
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="default: %(default)s")
    parser.add_argument("--series-id", metavar="ID", help="for a file of one series (default: the target's name)")


def add_demo(parser: ArgumentParser) -> None:
    parser.add_argument("--port", type=int, default=8000, help="default: %(default)s")
    part = parser.add_mutually_exclusive_group().add_argument
    part("--bundle-only", type=Path, metavar="BUNDLE", help="only train and export, to this folder")
    part("--feed-only", metavar="URL", help="only replay the sample, into a running service")
