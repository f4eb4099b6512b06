"""From a survey of choices among cameras to importances, prices and a share simulator.

Needs the ``examples`` extra. The data is downloaded on the first run. Writes camera.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from latentmtl import LatentMTL, choice
from latentmtl.datasets import fetch_camera
from latentmtl.likelihoods import ChoiceLikelihood

EXTRAS = ["pixels", "zoom", "video", "swivel", "wifi"]

survey = fetch_camera().frame
X = survey[["person", "situation", "brand", *EXTRAS]].assign(price=100 * survey["price"])
y = survey["chosen"]

# Fit each person's first twelve choices, and predict their last four.
model = LatentMTL(likelihood=ChoiceLikelihood("situation"), task_column="person", random_state=0)
is_early = X["situation"] <= 12
model.fit(X[is_early], y[is_early])
print(f"Hit rate on later choices: {model.score(X[~is_early], y[~is_early]):.0%} (chance: 20%)")

# What matters, and what is it worth? "None" is no camera, so it has no place in the ranges.
importances = choice.importances(model, X[X["brand"] != "none"])
worth = choice.willingness_to_pay(model, "price", reference="brand=panasonic")
worth = worth[~worth["attribute"].isin(["brand=none", "brand=panasonic"])]
print(importances.round(3), worth.round(0), sep="\n")

# A market of three cameras and not buying. What should the Sony cost?
market = pd.DataFrame(
    [
        ["canon", 1, 1, 1, 0, 0, 229.0],
        ["panasonic", 0, 0, 1, 0, 0, 99.0],
        ["sony", 1, 0, 1, 0, 1, 179.0],
        ["none", 0, 0, 0, 0, 0, 0.0],
    ],
    index=["Canon, $229", "Panasonic, $99", "Sony", "None"],
    columns=["brand", *EXTRAS, "price"],
)
print(choice.shares(model, market, population=True).round(3))
curves = pd.concat(
    choice.shares(
        model,
        market.assign(price=market["price"].mask(market["brand"] == "sony", price)),
        population=True,
        n_samples=300,
    ).assign(price=price)
    for price in np.linspace(79, 279, 6)  # The survey's own range.
)

figure, (left, middle, right) = plt.subplots(
    1, 3, figsize=(12, 3.8), width_ratios=(1, 1, 1.4), layout="constrained"
)
for axes, table, column in ((left, importances, "importance"), (middle, worth, "median")):
    table = table.sort_values(column)
    reach = (table[["lower", "upper"]].T - table[column]).abs().to_numpy()
    axes.barh(table["attribute"], table[column], xerr=reach, color="#56b4e9")
left.set(title="Importance", xlabel="share of the range of utility")
left.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
middle.set(title="Willingness to pay", xlabel="median dollars; brands over Panasonic")
for product, curve in curves.groupby("product", sort=False):
    right.plot(curve["price"], curve["share"], label=product)
    right.fill_between(curve["price"], curve["lower"], curve["upper"], alpha=0.2)
right.set(title="Shares, with 90% intervals", xlabel="the Sony's price, in dollars", ylim=(0, None))
right.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
right.legend(frameon=False, ncols=2)
figure.savefig("camera.png", dpi=100)
