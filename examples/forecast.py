"""Forecast one brand of orange juice in 83 stores, and see what the forecast is made of.

Needs the ``rdata`` and ``plot`` extras. The data is downloaded on the first run. The pictures go
to ``forecast.png``.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import cross_val_score

from latentmtl import LatentMTL, plot
from latentmtl.datasets import fetch_orange_juice
from latentmtl.effects import Drift, Smooth
from latentmtl.model_selection import TimeSplit

sales = fetch_orange_juice().frame.query("brand == 2 and week > 120")
X, y = sales[["store", "week", "log_price", "log_price_others", "deal", "feat"]], sales["logmove"]
is_past = X["week"] <= 152

# Each store's level wanders, the chain has good and bad weeks, and price need not act in a line.
model = LatentMTL(task_column="store", effects=[Drift("week"), Smooth("log_price")], random_state=0)
model.fit(X[is_past], y[is_past])
print(model.summary())

print("\nRMSE of log sales in the last four weeks before week 153")
folds = TimeSplit(1, time_column="week", horizon=4)
plain = LatentMTL(task_column="store", random_state=0)
for name, candidate in {"with the effects": model, "without them": plain}.items():
    scores = cross_val_score(
        candidate, X[is_past], y[is_past], cv=folds, scoring="neg_root_mean_squared_error"
    )
    print(f"  {name:18}{-scores.mean():.3f}")

# In service, forecast each week and then take its sales in. Only the new rows are given.
current, errors, covered = model, [], []
for _, rows in X[~is_past].groupby("week"):
    truth = y[rows.index]
    errors.extend(truth - current.predict(rows))
    covered.extend(truth.between(*current.predict_interval(rows, 0.9).T))
    current = current.adapt(rows, truth)
print(f"\nA week ahead: RMSE {np.sqrt(np.mean(np.square(errors))):.3f}")
print(f"90% intervals cover {np.mean(covered):.0%}")

print("\nThe parts of three stores' forecasts for week 153")
next_week = X.query("week == 153").set_index("store", drop=False)[:3]
print(model.explain(next_week).round(3))

figure, axes = plt.subplot_mosaic("aa;bc", figsize=(9, 6.5), layout="constrained")
plot.forecast(model, X, y, tasks=2, ax=axes["a"])
plot.effect(model, "week", ax=axes["b"])
plot.effect(model, "log_price", ax=axes["c"])
figure.savefig("forecast.png", dpi=100)
