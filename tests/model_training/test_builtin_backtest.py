import numpy as np
import pytest

from rollcast_core.forecast.builtin import BuiltinForecaster
from rollcast_core.forecast.stored import forecast_as_stored
from rollcast_core.spec import Covariate, ModelSpec
from rollcast_core.table import Series, SeriesTable
from rollcast_training.data.panel import Panel
from rollcast_training.data.splits import whole
from rollcast_training.evaluation.backtest import Backtest
from tests.series import daily_wave, hourly


@pytest.mark.parametrize(("step", "count", "horizon"), [("1h", 2500, 24), ("1min", 9000, 90)])
def test_the_built_in_model_is_backtested_as_it_is_served_and_sees_no_future(step, count, horizon):
    covariates = Covariate(name="known", known_ahead=True), Covariate(name="past")
    spec = ModelSpec(step=step, context=48, horizon=horizon, covariates=covariates)
    known, past = np.random.default_rng(1).normal(0, 3, (2, count))
    columns = daily_wave(count, period=spec.step.seasons[0]) + known + past, known, past
    target, known, past = (hourly(values, step=spec.step.duration // 10**6) for values in columns)
    target = np.delete(target, np.s_[count // 2 : count // 2 + 5])
    table = SeriesTable({"one": Series(target, {"known": known, "past": past})}, spec.step)
    part = whole(Panel.build(table, spec)).drawn(6)
    target = target[: part.origins[-1] + 1]
    sent = Series(target, {"known": known, "past": past[past["time"] <= target["time"][-1]]})
    [(_, served)] = forecast_as_stored(BuiltinForecaster(ModelSpec(step=step, horizon=horizon)), [sent], 500)
    np.testing.assert_allclose(Backtest.of_builtin(part).output[-1], served.quantiles[0], atol=0.05)
