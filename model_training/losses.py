from torch import Tensor

from forecast_core.spec import LEVELS
from model_training.batches import Batch


def pinball(quantiles: Tensor, batch: Batch) -> Tensor:
    levels = quantiles.new_tensor(LEVELS)[:, None]
    errors = batch.future[:, :, None] - quantiles
    return ((levels * errors).maximum((levels - 1) * errors).mean(2) * batch.weights).mean()
