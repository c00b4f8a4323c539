from argparse import Namespace

from rollcast.cli.options import checking, given
from rollcast_service.server import serve
from rollcast_service.settings import Settings


def run(args: Namespace) -> None:
    with checking("serving options"):
        settings = Settings(**given(args, Settings))
    serve(settings)
