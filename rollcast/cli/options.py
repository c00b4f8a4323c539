"""Turns parsed arguments into validated settings."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from rollcast_core.errors import RollcastError, describe


def given(args: Namespace, model: type[BaseModel]) -> dict[str, Any]:
    """Returns the options that the user gave and that are fields of the model."""
    return {name: value for name, value in vars(args).items() if name in model.model_fields and value is not None}


@contextmanager
def checking(what: str) -> Iterator[None]:
    """Turns a validation error within the block into a one-line `RollcastError` that starts with `what`."""
    try:
        yield
    except ValidationError as error:
        raise RollcastError(f"{what}: {describe(error.errors())}") from None
