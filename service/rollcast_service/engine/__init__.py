"""From stored points to forecasts: scheduling, running, caching and scoring."""
