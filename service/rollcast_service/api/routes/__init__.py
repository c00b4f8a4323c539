"""The routes. The router tries them in this order, so the busiest come first."""

from rollcast_service.api.routes import forecasts, gauges, history, observations, operations, page, scores

API = (
    forecasts.get_forecast,
    observations.post_observations,
    forecasts.post_forecast,
    observations.post_remote_write,
    history.get_observations,
    history.get_history,
    observations.delete_observations,
    observations.list_series,
    scores.rank_series,
    scores.get_scores,
    gauges.get_forecast_gauges,
    operations.get_models,
    operations.get_health,
    operations.get_readiness,
    operations.get_metrics,
)
PAGE = (page.get_page, page.get_page_file, page.get_reference)
