"""The networks that `--model` can name. To add one, subclass `Network` and list it in `NETWORKS`."""

from rollcast_core.errors import RollcastError
from rollcast_training.config import Task
from rollcast_training.networks.auto import Auto
from rollcast_training.networks.base import Network
from rollcast_training.networks.classifier import Classifier
from rollcast_training.networks.lstm_transformer import LstmTransformer
from rollcast_training.networks.transformer import Transformer
from rollcast_training.networks.transformer_bigru import TransformerBiGru

NETWORKS: dict[str, type[Network]] = {
    "auto": Auto,
    "transformer": Transformer,
    "lstm-transformer": LstmTransformer,
    "transformer-bigru": TransformerBiGru,
}


def find_network(name: str, task: Task = "forecast") -> type[Network]:
    """Returns the class of the named model for the task, or raises `RollcastError`."""
    if name not in NETWORKS:
        raise RollcastError(f"there is no model {name!r}: choose from {', '.join(NETWORKS)}")
    return Classifier if (name, task) == ("auto", "classify") else NETWORKS[name]
