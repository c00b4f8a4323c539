"""How the target has lately answered to each covariate, whatever the shape of that answer.

The regression in each window can only bend at a few places. A turbine's power curve, flat at both ends and cut off in
a storm, is told better by what the target was whenever the covariate had a like value.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rollcast_core.spec import ModelSpec
from rollcast_training.networks.base import register_constants

_KNOTS = 16
_LONGEST_PAST = 600
_RECENT_STEPS = 3
_MOST_COVARIATES = 8
# Both keep rounding from mattering in half precision, where a covariate or the target hardly moves.
_NARROWEST_RANGE, _SMALLEST_SPREAD = 0.1, 0.02


class Responses(NamedTuple):
    """What the curves say of each step ahead. Every field is [curves, leads, rows]."""

    rest: Tensor
    """The value that the regression's rest would have, if the target followed the curve."""
    change: Tensor
    """How far that lies from the same value at the newest steps."""
    place: Tensor
    """Where the covariate lies in its range, from -1 to 1."""
    spread: Tensor
    spread_now: Tensor
    """The logarithm of the rest's relative spread at that place, and at the place of the newest step."""


class ResponseCurves(nn.Module):
    """Draws a curve for each numeric covariate that is known ahead, and one for their joint effect.

    It has no learned weights, and takes a spec that has a regression.
    """

    channels: Tensor
    knots: Tensor
    needs: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self._context, self._targets = spec.context, len(spec.targets)
        self._past, self._leads = min(spec.context, _LONGEST_PAST), spec.horizon + 1 - spec.first_lead
        columns = [column for column in spec.covariates for _ in range(column.channels)]
        channels = [at for at, column in enumerate(columns) if column.known_ahead and not column.categories]
        register_constants(
            self,
            channels=torch.tensor(channels[:_MOST_COVARIATES], dtype=torch.int64),
            knots=torch.arange(_KNOTS, dtype=torch.float32)[:, None],
            needs=(torch.arange(self._past, 0, -1) - 0.5) / spec.context,
        )
        self.count = 1 + len(self.channels)

    def forward(self, rest: Tensor, coverage: Tensor, effects: Tensor, covariates: Tensor) -> Responses:
        """Takes the [rows, context] history, and the [rows, context + horizon] effects that were taken out of it."""
        effects, past = self._recent_and_ahead(effects), self._past
        drivers = effects[:, None]
        if len(self.channels):
            known = self._recent_and_ahead(covariates.index_select(1, self.channels))
            known = known.repeat_interleave(self._targets, 0) if self._targets > 1 else known
            drivers = torch.cat([drivers, known], 1)
        lowest, highest = drivers[..., :past].amin(2, keepdim=True), drivers[..., :past].amax(2, keepdim=True)
        places = ((drivers - lowest) / (highest - lowest).clamp(min=_NARROWEST_RANGE)).clamp(0, 1)
        nearness = (1 - ((_KNOTS - 1) * places[:, :, None] - self.knots).abs()).clamp(min=0)

        is_real = (coverage.view(-1, 1) >= self.needs).to(rest.dtype)
        count = is_real.sum(1, keepdim=True).clamp(min=1)
        mean = (rest[:, -past:] * is_real).sum(1, keepdim=True) / count
        centred = (rest[:, -past:] - mean) * is_real
        readings = torch.stack([centred + effects[:, :past] * is_real, centred.abs(), is_real], 2)
        by_knot = nearness[..., :past] @ readings[:, None]
        asked = slice(-_RECENT_STEPS - self._leads, None)
        totals, sizes, counts = (nearness[..., asked].transpose(2, 3) @ by_knot).unbind(3)

        # One more reading, which agrees with the regression, keeps a thinly visited place from saying much.
        offsets = (totals - counts * effects[:, None, asked]) / (counts + 1)
        usual_size = (centred.abs().sum(1, keepdim=True) / count)[:, None]
        spreads = ((sizes / (counts + 1) + _SMALLEST_SPREAD) / (usual_size + _SMALLEST_SPREAD)).log()
        now, ahead = slice(-self._leads), slice(-self._leads, None)
        responses = (
            offsets[..., ahead] + mean[:, None],
            offsets[..., ahead] - offsets[..., now].mean(2, keepdim=True),
            2 * places[..., ahead] - 1,
            spreads[..., ahead],
            spreads[..., now][..., -1:].expand(-1, -1, self._leads),
        )
        return Responses(*(response.permute(1, 2, 0) for response in responses))

    def _recent_and_ahead(self, cells: Tensor) -> Tensor:
        return torch.cat([cells[..., self._context - self._past : self._context], cells[..., -self._leads :]], -1)
