from forecast_core.errors import RollcastError
from model_training.networks.auto import Auto
from model_training.networks.base import Network

NETWORKS: dict[str, type[Network]] = {"auto": Auto}


def find_network(name: str) -> type[Network]:
    if name not in NETWORKS:
        raise RollcastError(f"there is no model {name!r}: choose from {', '.join(NETWORKS)}")
    return NETWORKS[name]
