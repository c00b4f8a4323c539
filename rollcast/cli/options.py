"""From parsed arguments to typed settings."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from rollcast_core.errors import RollcastError, describe


def given(args: Namespace, model: type[BaseModel]) -> dict[str, Any]:
    """The options that were given, among this model's fields."""
    return {name: value for name, value in vars(args).items() if name in model.model_fields and value is not None}


@contextmanager
def checking(what: str) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise RollcastError(f"{what}: {describe(error.errors())}") from None
