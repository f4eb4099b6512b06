"""Multi-label text against tuned logistic and ridge regressions, one for each label.

    python benchmarks/text.py curves rcv1 --unlabelled 0.8 --cache results/
    python benchmarks/text.py curves reuters --stem --methods separate paper default
    python benchmarks/text.py sparsity rcv1

RCV1 comes from scikit-learn, or from ``--rcv1 FILE``: an npz with a CSR matrix's ``data``,
``indices``, ``indptr`` and ``shape``, and the labels ``Y``. Everything runs on one thread.
docs/benchmarks/text.md has the method and the results.
"""

import argparse
import functools
import json
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import linalg, sparse
from scipy.special import logit
from sklearn.datasets import fetch_rcv1
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import KFold
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

from latentmtl import LatentMTL, PointEstimation
from latentmtl.datasets import fetch_reuters

C_VALUES = (3, 10, 30, 100, 1000)
ALPHAS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10)
RCV1_TEST_SIZE = 3000
METRICS = ("macro-AP", "micro-AP", "macro-F1", "micro-F1", "macro-F1 at 0.5", "log loss")
MODELS = {
    "default": {},
    "joint": {"inference": PointEstimation(sharing="joint")},
    "laplace": {"prior": "laplace"},
    "variational": {"inference": "variational"},
    "paper": {"n_components": 9, "prior": "laplace", "inference": "variational", "fit_mean": False},
}
WEAK = PointEstimation(10.0, 0.06, intercept_penalty=0.06, mean_penalty=6e4)
SPARSITY = {
    "chosen penalties": {"inference": "point"},
    "weak latent penalty": {"inference": WEAK},
    # Exact zeros in the components converge slowly, so this fit is cut short.
    "and components_l1=1": {"inference": WEAK, "components_l1": 1.0, "max_iter": 100},
}


@dataclass(frozen=True)
class Split:
    X: sparse.csr_matrix
    Y: np.ndarray
    X_test: sparse.csr_matrix
    Y_test: np.ndarray


def stemmed_words() -> Callable[[str], list[str]]:
    """Return an analyser that drops stop words and applies Porter's stemmer."""
    import snowballstemmer

    stem = functools.cache(snowballstemmer.stemmer("porter").stemWord)
    words = CountVectorizer(stop_words="english").build_analyzer()
    return lambda text: [stem(word) for word in words(text)]


def load(options: argparse.Namespace) -> Split:
    """Return the pool that training rows are drawn from, and the test rows."""
    if options.corpus == "reuters":
        texts, labels = fetch_reuters(subset="train", return_X_y=True)
        test_texts, test_labels = fetch_reuters(subset="test", return_X_y=True)
        words = CountVectorizer(stop_words="english")
        if options.stem:
            words = CountVectorizer(analyzer=stemmed_words())
        X, X_test = words.fit_transform(texts), words.transform(test_texts)
        return Split(X, np.asarray(labels), X_test, np.asarray(test_labels))
    if options.rcv1:
        with np.load(options.rcv1) as file:
            parts = file["data"].astype(float), file["indices"], file["indptr"]
            X, Y = sparse.csr_matrix(parts, shape=file["shape"]), file["Y"]
    else:
        bunch = fetch_rcv1(subset="train")
        X, Y = bunch.data, bunch.target.toarray()
    test, pool = np.split(np.random.default_rng(0).permutation(len(Y)), [RCV1_TEST_SIZE])
    return Split(X[pool], Y[pool], X[test], Y[test])


def draw(options: argparse.Namespace, pool: Split, size: int, repeat: int) -> Split:
    """Draw training rows and hide some of their labels. Reuters' tf-idf is fitted to those rows."""
    rng = np.random.default_rng([size, repeat])
    rows = rng.choice(len(pool.Y), size, replace=False)
    X, Y, X_test = pool.X[rows], pool.Y[rows].astype(float), pool.X_test
    Y[rng.random(Y.shape) < options.unlabelled] = np.nan
    if options.corpus == "reuters":
        seen = np.flatnonzero(np.ravel(X.sum(axis=0)) >= (3 if options.stem else 1))
        tfidf = TfidfTransformer(sublinear_tf=True)
        X, X_test = tfidf.fit_transform(X[:, seen]), tfidf.transform(X_test[:, seen])
    if options.words:
        common = np.argsort(-np.bincount(X.indices, minlength=X.shape[1]), kind="stable")
        X, X_test = (normalize(each[:, np.sort(common[: options.words])]) for each in (X, X_test))
    return Split(X, Y, X_test, pool.Y_test)


def logistic(split: Split, values: Sequence[float]) -> np.ndarray:
    """Return test logits for each C, from a regression per label on its labelled rows."""
    logits = np.empty((len(values), *split.Y_test.shape))
    for label, column in enumerate(split.Y.T):
        known = ~np.isnan(column)
        X, y = split.X[known], column[known]
        logits[:, :, label] = logit((y.sum() + 0.5) / (len(y) + 1))
        for i, C in enumerate(values if 0 < y.sum() < len(y) else ()):
            # liblinear penalises the intercept, and the scaling makes that negligible.
            model = LogisticRegression(C=C, solver="liblinear", intercept_scaling=10)
            logits[i, :, label] = model.fit(X, y).decision_function(split.X_test)
    return logits


def ridge(split: Split, values: Sequence[float]) -> np.ndarray:
    """Return what ``Ridge(alpha)`` predicts for each alpha and label, by way of the kernel."""
    kernel, across = ((X @ split.X.T).toarray() for X in (split.X, split.X_test))
    scores = np.zeros((len(values), *split.Y_test.shape))
    patterns, group = np.unique(~np.isnan(split.Y.T), axis=0, return_inverse=True)
    for number, known in enumerate(patterns):
        if not known.any():
            continue
        labels = group.ravel() == number
        own, Y = kernel[np.ix_(known, known)], split.Y[np.ix_(known, labels)]
        means, new = own.mean(axis=0), across[:, known]
        sizes, axes = linalg.eigh(own - means - means[:, None] + means.mean())
        for i, alpha in enumerate(values):
            dual = axes @ (axes.T @ (Y - Y.mean(axis=0)) / (sizes + alpha)[:, None])
            scores[i][:, labels] = Y.mean(axis=0) + new @ dual - means @ dual
    return scores


def log_loss(y: np.ndarray, logits: np.ndarray) -> float:
    return float(np.nanmean(np.logaddexp(0, logits) - y * logits))


def squared_error(y: np.ndarray, scores: np.ndarray) -> float:
    return float(np.nanmean((y - scores) ** 2))


def precision(y: np.ndarray, scores: np.ndarray) -> float:
    known = ~np.isnan(y)
    return average_precision_score(y[known], scores[known])


def macro_precision(Y: np.ndarray, scores: np.ndarray) -> float:
    present = np.flatnonzero(np.nansum(Y, axis=0))
    return float(np.mean([precision(Y[:, k], scores[:, k]) for k in present]))


def tuned(split: Split, path: Callable, values: Sequence[float], loss: Callable) -> dict:
    """Return test scores with one penalty for all labels, cross-validated for three criteria."""
    held_out = np.empty((len(values), *split.Y.shape))
    for train, test in KFold(3).split(split.Y):
        fold = Split(split.X[train], split.Y[train], split.X[test], split.Y[test])
        held_out[:, test] = path(fold, values)
    best = {
        "its loss": np.argmin([loss(split.Y, scores) for scores in held_out]),
        "micro-AP": np.argmax([precision(split.Y, scores) for scores in held_out]),
        "macro-AP": np.argmax([macro_precision(split.Y, scores) for scores in held_out]),
    }
    chosen = sorted(set(best.values()))
    scores = dict(zip(chosen, path(split, [values[i] for i in chosen]), strict=True))
    return {f"{path.__name__} for {criterion}": scores[i] for criterion, i in best.items()}


def measure(split: Split, scores: np.ndarray, are_logits: bool = True) -> list[float]:
    """Return `METRICS`. For F1 a label flags as large a share of documents as in training."""
    positives, truth = np.nansum(split.Y, axis=0), split.Y_test
    rates = positives / np.maximum((~np.isnan(split.Y)).sum(axis=0), 1)
    ranks = np.argsort(np.argsort(-scores, axis=0, kind="stable"), axis=0)
    flagged, likely = ranks < np.round(rates * len(truth)), scores > (0 if are_logits else 0.5)
    # A baseline cannot rank for a label with no positive example, so the macro means skip those.
    fair = (positives > 0) & truth.any(axis=0)
    return [
        macro_precision(truth[:, fair], scores[:, fair]),
        precision(truth.ravel(), scores.ravel()),
        f1_score(truth[:, fair], flagged[:, fair], average="macro"),
        f1_score(truth, flagged, average="micro"),
        f1_score(truth[:, fair], likely[:, fair], average="macro"),
        log_loss(truth, scores) if are_logits else np.nan,
    ]


def fit(split: Split, **settings: object) -> LatentMTL:
    return LatentMTL(likelihood="logistic", random_state=0, **settings).fit(split.X, split.Y)


def evaluate(method: str, split: Split) -> dict[str, list[float]]:
    """Return `METRICS`, then the fit's CPU seconds and the process's peak memory in MiB."""
    with threadpool_limits(1):
        if method == "separate":
            # Words that no training document has get no weight: leaving them out only saves time.
            seen = np.unique(split.X.indices)
            split = Split(split.X[:, seen], split.Y, split.X_test[:, seen], split.Y_test)
            results = tuned(split, logistic, C_VALUES, log_loss)
            results |= tuned(split, ridge, ALPHAS, squared_error)
            return {
                name: [*measure(split, scores, name.startswith("logistic")), np.nan, np.nan]
                for name, scores in results.items()
            }
        start = time.process_time()
        model = fit(split, **MODELS[method])
        seconds = time.process_time() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak /= 2**20 if sys.platform == "darwin" else 2**10
        return {method: [*measure(split, model.decision_function(split.X_test)), seconds, peak]}


def run(options: argparse.Namespace, pool: Split, method: str, size: int, repeat: int) -> dict:
    """Evaluate one method on one draw, in a process of its own, or find it in the cache."""
    corpus = f"{options.corpus}{'-stemmed' * options.stem}-{len(pool.Y)}-{options.words}"
    name = f"{corpus}-{options.unlabelled}-{size}-{repeat}-{method}.json"
    if options.cache and (options.cache / name).exists():
        return json.loads((options.cache / name).read_text())
    with ProcessPoolExecutor(1) as process:
        result = process.submit(evaluate, method, draw(options, pool, size, repeat)).result()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
        (options.cache / name).write_text(json.dumps(result))
    return result


def curves(options: argparse.Namespace) -> None:
    """Print mean metrics, and paired gains in average precision over the best baseline."""
    pool = load(options)
    columns = [*METRICS, "CPU seconds", "peak MiB", "macro-AP gain", "micro-AP gain"]
    print("| Documents | Method |", " | ".join(columns), "|")
    print("|---" * (2 + len(columns)) + "|")
    for size in options.sizes:
        results = {}
        for method in options.methods:
            runs = [run(options, pool, method, size, repeat) for repeat in range(options.repeats)]
            results |= {name: np.array([each[name] for each in runs]) for name in runs[0]}
        baselines = [values for name, values in results.items() if name not in MODELS]
        for name, values in results.items():
            means = zip(values.mean(axis=0), (3, 3, 3, 3, 3, 4, 1, 0), strict=True)
            cells = ["" if np.isnan(mean) else f"{mean:.{digits}f}" for mean, digits in means]
            for metric in (METRICS.index("macro-AP"), METRICS.index("micro-AP")):
                if name not in MODELS or not baselines:
                    cells.append("")
                    continue
                gains = values[:, metric] - max((b[:, metric] for b in baselines), key=np.mean)
                error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
                cells.append(f"{gains.mean():+.4f} ± {error:.4f}")
            print(f"| {size} | {name} |", " | ".join(cells), "|", flush=True)


def sparsity(options: argparse.Namespace) -> None:
    """Print the non-zero latent weights and their cost, at 100 documents and H = K."""
    pool, rows = load(options), {}
    for repeat in range(options.repeats):
        split = draw(options, pool, 100, repeat)
        for name, settings in SPARSITY.items():
            start = time.process_time()
            model = fit(split, n_components=split.Y.shape[1], prior="laplace", **settings)
            seconds = time.process_time() - start
            counts = np.count_nonzero(model.latent_, axis=1)
            in_use = model.latent_.any(axis=0).sum()
            metrics = measure(split, model.decision_function(split.X_test))
            row = [counts.mean(), np.median(counts), in_use, *metrics, seconds]
            rows.setdefault(name, []).append(row)
    columns = ["Non-zero per label", "Their median", "Components in use", *METRICS, "CPU seconds"]
    print("| Setting |", " | ".join(columns), "|")
    print("|---" * (1 + len(columns)) + "|")
    for name, values in rows.items():
        print(f"| {name} |", " | ".join(f"{mean:.4g}" for mean in np.mean(values, axis=0)), "|")


def main() -> None:
    commands = {"curves": curves, "sparsity": sparsity}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("corpus", choices=["reuters", "rcv1"])
    parser.add_argument("--rcv1", type=Path, help="an npz to use in place of fetch_rcv1")
    parser.add_argument("--sizes", type=int, nargs="+", default=[500, 1000])
    parser.add_argument("--words", type=int, help="keep only so many of the commonest words")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--unlabelled", type=float, default=0.0, help="share of cells to hide")
    parser.add_argument(
        "--stem", action="store_true", help="Reuters: stem, and drop words seen under three times"
    )
    parser.add_argument(
        "--methods",
        nargs="+",
        choices=["separate", *MODELS],
        default=["separate", "joint", "default"],
    )
    parser.add_argument("--cache", type=Path, help="a folder of results to reuse and add to")
    options = parser.parse_args()
    with threadpool_limits(1):
        commands[options.command](options)


if __name__ == "__main__":
    main()
