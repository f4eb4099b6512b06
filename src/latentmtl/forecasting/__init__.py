"""Forecasts of every task's next steps, and how well such forecasts did in the past."""

from latentmtl.forecasting._backtest import backtest
from latentmtl.forecasting._forecast import forecast, future_rows
from latentmtl.forecasting._scores import forecast_scores

__all__ = ["backtest", "forecast", "forecast_scores", "future_rows"]
