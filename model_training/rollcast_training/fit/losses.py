"""Each loss takes a network's output and its batch. Errors are weighted first, so unknown steps count as none."""

from torch import Tensor
from torch.nn import functional

from rollcast_core.spec import LEVELS, MEDIAN
from rollcast_training.config import FitConfig
from rollcast_training.data.batches import Targets

_KEY_STEPS = (1, 6, 12, 24)


def loss(output: Tensor, batch: Targets, config: FitConfig) -> Tensor:
    """Returns the batch's loss, by the function that `config.loss` names."""
    match config.loss:
        case "pinball":
            return pinball(output, batch)
        case "mse":
            return _errors(output, batch).square().mean()
        case "mae":
            return _errors(output, batch).abs().mean()
        case "huber":
            errors = _errors(output, batch)
            return functional.smooth_l1_loss(errors, errors.new_zeros(errors.shape), beta=config.huber_beta)
        case "three-scale":
            return three_scale(_errors(output, batch))
        case "cross-entropy":
            return functional.nll_loss(output.clamp(min=1e-30).log(), batch.future.flatten().long())


def pinball(quantiles: Tensor, batch: Targets) -> Tensor:
    """Returns the weighted quantile loss, averaged over all levels."""
    levels = quantiles.new_tensor(LEVELS)[:, None]
    errors = batch.future[:, :, None] - quantiles
    return ((levels * errors).maximum((levels - 1) * errors).mean(2) * batch.weights).mean()


def three_scale(errors: Tensor) -> Tensor:
    """Squared error over all steps, at the key steps, and of the 3-step moving average."""
    leads = errors.shape[2]
    key_steps = errors[..., [step - 1 for step in _KEY_STEPS if step <= leads]]
    smoothed = functional.avg_pool1d(errors, min(3, leads), stride=1)
    return errors.square().mean() + 0.3 * key_steps.square().mean() + 0.2 * smoothed.square().mean()


def _errors(quantiles: Tensor, batch: Targets) -> Tensor:
    return (quantiles[:, :, MEDIAN] - batch.future) * batch.weights
