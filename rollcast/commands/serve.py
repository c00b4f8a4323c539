from argparse import Namespace

from rollcast.options import checking, given
from service.server import serve
from service.settings import Settings


def run(args: Namespace) -> None:
    with checking("serving options"):
        settings = Settings(**given(args, Settings))
    serve(settings)
