"""Each situation is played to promtool, and must raise exactly the alerts named."""

import subprocess

import pytest
import yaml

from tests.deploy.containers import ROOT

RULES = ROOT / "deploy/prometheus/alerts.yaml"
FORECAST = 'route="/forecast/{series_id}"'
DAY = 24 * 12  # in samples of five minutes


def rising(*phases):
    """A counter, from (samples, rise per sample) pairs."""
    total, parts = 0, []
    for samples, rise in phases:
        parts.append(f"{total}+{rise}x{samples - 1}")
        total += samples * rise
    return " ".join(parts)


def service(changes=None):
    """Half an hour of a healthy service, a sample a minute."""
    rises = {
        f'rollcast_request_seconds_count{{{FORECAST},status="200"}}': 1000,
        f'rollcast_request_seconds_count{{{FORECAST},status="404"}}': 500,
        f'rollcast_request_seconds_count{{{FORECAST},status="503"}}': 5,
        'rollcast_request_seconds_count{route="/healthz",status="200"}': 100_000,
        f'rollcast_request_seconds_bucket{{{FORECAST},le="0.25"}}': 1500,
        f'rollcast_request_seconds_bucket{{{FORECAST},le="1"}}': 1505,
        f'rollcast_request_seconds_bucket{{{FORECAST},le="+Inf"}}': 1505,
        "rollcast_points_accepted_total{}": 1000,
        'rollcast_points_rejected_total{reason="future"}': 5,
    }
    gauges = {"up{}": 1, "rollcast_store_up{}": 1, "rollcast_sweep_lag_seconds{}": 2, "rollcast_refused_models{}": 0}
    series = {name: rising((31, rise)) for name, rise in rises.items()}
    return series | {name: f"{value}x30" for name, value in gauges.items()} | (changes or {}), "1m", "30m"


def scores(name="load", errors=(60, 60), naive=(100, 100), steps=10, in_band=8, baseline=1):
    """A model over three days and then two more, with the errors of each span."""
    counters = {
        "absolute_error": zip((3 * DAY, 2 * DAY + 1), errors, strict=True),
        "naive_absolute_error": zip((3 * DAY, 2 * DAY + 1), naive, strict=True),
        "scored_steps": [(5 * DAY + 1, steps)],
        "in_band_steps": [(5 * DAY + 1, in_band)],
    }
    series = {f'rollcast_{metric}_total{{model="{name}"}}': rising(*phases) for metric, phases in counters.items()}
    for method, rise in (("model", 10 - baseline), ("baseline", baseline)):
        series[f'rollcast_forecasts_total{{model="{name}",method="{method}"}}'] = rising((5 * DAY + 1, rise))
    return series | {"up{}": f"1x{5 * DAY}"}, "5m", "5d"


SITUATIONS = {
    "a healthy service": (service(), None),
    "a restart": (service({"up{}": "1x28 0 0", "rollcast_store_up{}": "1x29 0"}), None),
    "failing scrapes": (service({"up{}": "1x20 0x10"}), "RollcastDown"),
    "no replica left": (service({"up{}": "1x20 stale"}), "RollcastDown"),
    "a lost store": (service({"rollcast_store_up{}": "1x20 0x10"}), "RollcastStoreDown"),
    "overload": (
        service({f'rollcast_request_seconds_count{{{FORECAST},status="503"}}': rising((31, 50))}),
        "RollcastFailingRequests",
    ),
    "a slow tail": (
        service({f'rollcast_request_seconds_bucket{{{FORECAST},le="0.25"}}': rising((31, 1400))}),
        "RollcastSlowForecasts",
    ),
    "a growing backlog": (service({"rollcast_sweep_lag_seconds{}": "0+5x30"}), "RollcastSweepBehind"),
    "every point rejected": (service({"rollcast_points_accepted_total{}": "0x30"}), "RollcastRejectingPoints"),
    "a bad bundle": (service({"rollcast_refused_models{}": "0x10 1x20"}), "RollcastModelRefused"),
    "a steady model": (scores(), None),
    "days that are hard for seasonal naive too": (scores(errors=(60, 180), naive=(100, 300)), None),
    "drift, while still better than seasonal naive": (scores(errors=(60, 90)), "RollcastModelDrift"),
    "too few points to judge": (scores(errors=(60, 200), steps=0.0625, in_band=0), None),
    "constant series": (scores(errors=(1, 1), naive=(0, 0)), None),
    "a model that was never good": (scores(errors=(130, 130)), "RollcastWorseThanNaive"),
    "no model, only the baseline": (scores("baseline", errors=(60, 130), baseline=10), None),
    "no model, only the built-in one": (scores("builtin", errors=(60, 130), baseline=8), None),
    "an overconfident model": (scores(in_band=4), "RollcastBandTooNarrow"),
    "series that the model cannot use": (scores(baseline=8), "RollcastMostlyBaseline"),
}


def test_every_alert_has_a_situation_and_is_documented():
    groups = yaml.safe_load(RULES.read_text())["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    assert alerts == {alert for _, alert in SITUATIONS.values() if alert}
    assert not [alert for alert in alerts if alert not in (ROOT / "docs/monitoring.md").read_text()]


@pytest.mark.parametrize("situation", SITUATIONS)
def test_a_situation_raises_its_alert_and_no_other(situation, program, tmp_path):
    (series, interval, end), alert = SITUATIONS[situation]
    firing = {
        "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
        "eval_time": end,
        "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else [],
    }
    inputs = [{"series": name.replace("{", '{job="rollcast",', 1), "values": text} for name, text in series.items()]
    test = {"interval": interval, "input_series": inputs, "promql_expr_test": [firing]}
    plan = {"rule_files": [str(RULES)], "evaluation_interval": "1h" if end == "5d" else "1m", "tests": [test]}
    (tmp_path / "plan.yaml").write_text(yaml.safe_dump(plan))
    command = [program("promtool"), "test", "rules", tmp_path / "plan.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
