"""The computer survey of Zhang, Ghahramani and Yang, section 7.3: their Figure 4 and Table 7.

    python benchmarks/conjoint.py curve
    python benchmarks/conjoint.py table
    python benchmarks/conjoint.py ordinal

docs/benchmarks/survey.md has the method and the results.
"""

import argparse

import numpy as np
from sklearn.linear_model import RidgeCV
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL
from latentmtl.datasets import fetch_computer_survey

PEOPLE = (10, 20, 30, 60, 90, 120, 150, 180)
SHOTS = (0, 2, 4, 8)
PENALTIES = np.geomspace(0.1, 100, 13)

# The paper's Table 7: MSE and MAE for each number of old tasks, in the order of SHOTS.
PAPER = {
    30: ((6.20, 2.02), (5.04, 1.78), (4.49, 1.66), (3.91, 1.53)),
    60: ((6.10, 2.01), (4.91, 1.75), (4.40, 1.63), (3.83, 1.51)),
    90: ((6.08, 2.01), (4.84, 1.74), (4.35, 1.62), (3.80, 1.49)),
    120: ((6.07, 2.01), (4.85, 1.75), (4.33, 1.63), (3.78, 1.48)),
    150: ((6.04, 2.00), (4.83, 1.74), (4.33, 1.63), (3.75, 1.47)),
}


def shuffled(
    X: np.ndarray, y: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Put the people, and each person's ratings, in a random order. X is (people, 20, 13)."""
    people = rng.permutation(len(y))[:, None]
    ratings = rng.random(y.shape).argsort(1)
    return X[people, ratings], y[people, ratings]


def long(X: np.ndarray, y: np.ndarray, first: int = 0) -> dict[str, np.ndarray]:
    task = first + np.repeat(np.arange(len(y)), y.shape[1])
    return {"X": X.reshape(-1, X.shape[2]), "y": y.ravel(), "task": task}


def errors(residuals: np.ndarray) -> tuple[float, float]:
    return float(np.mean(residuals**2)), float(np.mean(np.abs(residuals)))


def model_errors(model: LatentMTL, rows: dict[str, np.ndarray]) -> tuple[float, float]:
    return errors(rows["y"] - model.predict(rows["X"], task=rows["task"]))


def ridge(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Fit each person alone, with a free intercept. Leave-one-out picks one penalty for all."""
    n_rows = y.shape[1]
    origin, level = X.mean(1, keepdims=True), y.mean(1, keepdims=True)
    X, y = X - origin, (y - level)[..., None]
    gram = X @ X.swapaxes(1, 2)

    def inverse(penalty: float) -> np.ndarray:
        return np.linalg.inv(gram + penalty * np.eye(n_rows))

    def left_out(penalty: float) -> float:
        hat = gram @ inverse(penalty) + 1 / n_rows
        return float(np.mean(((y - hat @ y)[..., 0] / (1 - np.einsum("kii->ki", hat))) ** 2))

    weights = X.swapaxes(1, 2) @ inverse(min(penalties, key=left_out)) @ y
    return level + ((X_test - origin) @ weights)[..., 0]


def summary(values: list) -> tuple[np.ndarray, np.ndarray]:
    return np.mean(values, 0), np.std(values, 0, ddof=1) / np.sqrt(len(values))


def curve(X: np.ndarray, y: np.ndarray, repeats: int) -> None:
    print("MSE / MAE. Standard errors are those of the MSE.")
    print("| People | LatentMTL | Tuned ridge for each | Pooled |\n|---|---|---|---|")
    for count in PEOPLE:
        runs = []
        for repeat in range(repeats):
            A, b = (part[:count] for part in shuffled(X, y, np.random.default_rng([count, repeat])))
            train, test = (A[:, :8], b[:, :8]), (A[:, 8:], b[:, 8:])
            model = LatentMTL(random_state=0).fit(**long(*train))
            pooled = RidgeCV(PENALTIES).fit(train[0].reshape(-1, 13), train[1].ravel())
            runs.append(
                [
                    model_errors(model, long(*test)),
                    errors(test[1] - ridge(*train, test[0], PENALTIES)),
                    errors(test[1].ravel() - pooled.predict(test[0].reshape(-1, 13))),
                ]
            )
        pairs = zip(*summary(runs), strict=True)
        cells = (f"{mean[0]:.2f} ± {error[0]:.2f} / {mean[1]:.2f}" for mean, error in pairs)
        print(f"| {count} | {' | '.join(cells)} |", flush=True)


def transfer(X: np.ndarray, y: np.ndarray, n_old: int) -> list[tuple[float, float]]:
    model = LatentMTL(unknown_task="prior", random_state=0).fit(**long(X[:n_old], y[:n_old]))
    X, y = X[n_old:], y[n_old:]
    return [
        model_errors(
            model.adapt(**long(X[:, :m], y[:, :m], n_old)) if m else model,
            long(X[:, m:], y[:, m:], n_old),
        )
        for m in SHOTS
    ]


def table(X: np.ndarray, y: np.ndarray, repeats: int) -> None:
    print("z is ours less the paper's, in our standard errors.")
    print("| K | m | MSE | Paper | z | MAE | Paper | z |\n|---|---|---|---|---|---|---|---|")
    for n_old, paper in PAPER.items():
        seeds = (np.random.default_rng([n_old, repeat]) for repeat in range(repeats))
        means, errors = summary([transfer(*shuffled(X, y, rng), n_old) for rng in seeds])
        for m, *row in zip(SHOTS, means, errors, paper, strict=True):
            cells = (
                f"{mean:.3f} ± {error:.3f} | {theirs:.2f} | {(mean - theirs) / error:+.1f}"
                for mean, error, theirs in zip(*row, strict=True)
            )
            print(f"| {n_old} | {m} | {' | '.join(cells)} |", flush=True)


def absolute_errors(X: np.ndarray, y: np.ndarray, n_old: int) -> np.ndarray:
    """Return MAEs for each of SHOTS: Gaussian, the same rounded to a rating, and ordinal."""
    old, X, y = long(X[:n_old], y[:n_old]), X[n_old:], y[n_old:]
    models = [
        LatentMTL(likelihood=each, unknown_task="prior", random_state=0).fit(**old)
        for each in ("gaussian", "ordinal")
    ]
    result = []
    for m in SHOTS:
        shots, test = long(X[:, :m], y[:, :m], n_old), long(X[:, m:], y[:, m:], n_old)
        gaussian, ordered = (model.adapt(**shots) if m else model for model in models)
        mean = gaussian.predict(test["X"], task=test["task"])
        median = ordered.predict_quantile(test["X"], 0.5, task=test["task"])
        result.append(np.abs([mean, mean.round().clip(0, 10), median] - test["y"]).mean(1))
    return np.array(result)


def ordinal(X: np.ndarray, y: np.ndarray, repeats: int) -> None:
    print("MAE. The gain is the ordinal's over the Gaussian on the same draws.")
    print("| K | m | Gaussian | Rounded | Ordinal | Gain | Paper |\n|---|---|---|---|---|---|---|")
    for n_old, paper in PAPER.items():
        seeds = (np.random.default_rng([n_old, repeat]) for repeat in range(repeats))
        runs = np.array([absolute_errors(*shuffled(X, y, rng), n_old) for rng in seeds])
        columns = SHOTS, *summary(runs), *summary(runs[..., 0] - runs[..., 2]), paper
        for m, means, error, gain, gain_error, theirs in zip(*columns, strict=True):
            cells = f"{means[0]:.3f} | {means[1]:.3f} | {means[2]:.3f} ± {error[2]:.3f}"
            print(f"| {n_old} | {m} | {cells} | {gain:.3f} ± {gain_error:.3f} | {theirs[1]:.2f} |")


def main() -> None:
    experiments = {"curve": (curve, 20), "table": (table, 100), "ordinal": (ordinal, 20)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument(
        "--repeats", type=int, help="by default 20, but the paper's 100 for the table"
    )
    options = parser.parse_args()
    survey = fetch_computer_survey()
    X = survey.data[survey.feature_names].to_numpy().reshape(190, 20, 13)
    run, repeats = experiments[options.experiment]
    with threadpool_limits(1):
        run(X, survey.target.to_numpy().reshape(190, 20), options.repeats or repeats)


if __name__ == "__main__":
    main()
