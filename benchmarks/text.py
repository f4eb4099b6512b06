"""Multi-label text against tuned one-vs-rest logistic regression: the paper's Figure 3.

    python benchmarks/text.py curves reuters
    python benchmarks/text.py curves rcv1 --unlabelled 0.8 --cache results/
    python benchmarks/text.py sparsity rcv1
    python benchmarks/text.py cost rcv1 --sizes 1000 --methods point logistic

RCV1 comes from scikit-learn, or from ``--rcv1 FILE``: an npz with a CSR matrix's ``data``,
``indices``, ``indptr`` and ``shape``, and the labels ``Y``. Everything runs on one thread.
docs/benchmarks/text.md has the method and the results.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.special import logit
from sklearn.datasets import fetch_rcv1
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import latentmtl
from latentmtl.datasets import fetch_reuters

C_VALUES = (3, 10, 30, 100, 1000)
RCV1_TEST_SIZE = 3000
METRICS = ("micro-F1", "macro-F1", "micro-AP", "macro-AP", "log loss")
BASELINES = ("logistic, C by log loss", "logistic, C by AP")
MODELS = {
    "auto": {"prior": "laplace"},
    "point": {"prior": "laplace", "inference": "point"},
    "point-normal": {"prior": "normal", "inference": "point"},
    "variational": {"prior": "laplace", "inference": "variational"},
}


@dataclass(frozen=True)
class Split:
    X: sparse.csr_matrix
    Y: np.ndarray
    X_test: sparse.csr_matrix
    Y_test: np.ndarray


def load(options: argparse.Namespace) -> Split:
    """Return the pool that training rows are drawn from, and the test rows."""
    if options.corpus == "reuters":
        texts, labels = fetch_reuters(subset="train", return_X_y=True)
        test_texts, test_labels = fetch_reuters(subset="test", return_X_y=True)
        words = CountVectorizer(stop_words="english")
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


def draw(corpus: str, pool: Split, size: int, unlabelled: float, repeat: int) -> Split:
    """Draw training rows and hide some of their labels. Reuters' tf-idf is fitted to those rows."""
    rng = np.random.default_rng([size, repeat])
    rows = rng.choice(len(pool.Y), size, replace=False)
    X, Y, X_test = pool.X[rows], pool.Y[rows].astype(float), pool.X_test
    Y[rng.random(Y.shape) < unlabelled] = np.nan
    if corpus == "reuters":
        seen = np.unique(X.indices)
        tfidf = TfidfTransformer(sublinear_tf=True)
        X, X_test = tfidf.fit_transform(X[:, seen]), tfidf.transform(X_test[:, seen])
    return Split(X, Y, X_test, pool.Y_test)


def one_vs_rest(
    X: sparse.csr_matrix, Y: np.ndarray, X_new: sparse.csr_matrix, C: float
) -> np.ndarray:
    """Return logits from one logistic regression per label, fitted to its labelled rows."""
    logits = np.empty((X_new.shape[0], Y.shape[1]))
    for label, column in enumerate(Y.T):
        known = ~np.isnan(column)
        y = column[known]
        if 0 < y.sum() < len(y):
            # liblinear penalises the intercept, and the scaling makes that negligible.
            model = LogisticRegression(C=C, solver="liblinear", intercept_scaling=10)
            logits[:, label] = model.fit(X[known], y).decision_function(X_new)
        else:
            logits[:, label] = logit((y.sum() + 0.5) / (len(y) + 1))
    return logits


def log_loss(y: np.ndarray, logits: np.ndarray) -> float:
    return float(np.nanmean(np.logaddexp(0, logits) - y * logits))


def cross_validate(X: sparse.csr_matrix, Y: np.ndarray) -> np.ndarray:
    """Return the baseline's held-out logits for each C."""
    logits = np.empty((len(C_VALUES), *Y.shape))
    for train, test in KFold(3).split(Y):
        for i, C in enumerate(C_VALUES):
            logits[i, test] = one_vs_rest(X[train], Y[train], X[test], C)
    return logits


def tuned_baselines(split: Split) -> dict[str, np.ndarray]:
    """Return test logits with one C for all labels, chosen in two ways on the training rows."""
    # Words that no training document has get no weight, so leaving them out only saves time.
    seen = np.unique(split.X.indices)
    X, Y, known = split.X[:, seen], split.Y, ~np.isnan(split.Y)
    held_out = cross_validate(X, Y)
    by_loss = np.argmin([log_loss(Y, logits) for logits in held_out])
    by_precision = np.argmax([average_precision_score(Y[known], z[known]) for z in held_out])
    return {
        name: one_vs_rest(X, Y, split.X_test[:, seen], C_VALUES[best])
        for name, best in zip(BASELINES, (by_loss, by_precision), strict=True)
    }


def fit(method: str, X: sparse.csr_matrix, Y: np.ndarray, **settings: object) -> object:
    model = latentmtl.LatentMTL(likelihood="logistic", random_state=0, **MODELS[method], **settings)
    return model.fit(X, Y)


def measure(split: Split, logits: np.ndarray) -> list[float]:
    """Return `METRICS`. Each label flags as large a share of documents as it had in training."""
    positives, truth = np.nansum(split.Y, axis=0), split.Y_test
    rates = positives / np.maximum((~np.isnan(split.Y)).sum(axis=0), 1)
    ranks = np.argsort(np.argsort(-logits, axis=0, kind="stable"), axis=0)
    flagged = ranks < np.round(rates * len(truth))
    # The baseline cannot rank for a label with no positive example, so the macro means skip those.
    fair = (positives > 0) & truth.any(axis=0)
    return [
        f1_score(truth.ravel(), flagged.ravel()),
        np.mean([f1_score(truth[:, k], flagged[:, k]) for k in np.flatnonzero(fair)]),
        average_precision_score(truth.ravel(), logits.ravel()),
        np.mean([average_precision_score(truth[:, k], logits[:, k]) for k in np.flatnonzero(fair)]),
        log_loss(truth, logits),
    ]


def run(options: argparse.Namespace, pool: Split, method: str, size: int, repeat: int) -> dict:
    """Return the metrics of one method on one draw, from the cache if they are there."""
    name = f"{options.corpus}-{len(pool.Y)}-{options.unlabelled}-{size}-{repeat}-{method}.json"
    if options.cache and (options.cache / name).exists():
        return json.loads((options.cache / name).read_text())
    split = draw(options.corpus, pool, size, options.unlabelled, repeat)
    if method == "logistic":
        logits = tuned_baselines(split)
    else:
        logits = {method: fit(method, split.X, split.Y).decision_function(split.X_test)}
    result = {label: measure(split, values) for label, values in logits.items()}
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
        (options.cache / name).write_text(json.dumps(result))
    return result


def curves(options: argparse.Namespace) -> None:
    """Print mean metrics, and paired differences in average precision from the better baseline."""
    pool = load(options)
    print("| Documents | Method |", " | ".join(METRICS), "| micro-AP gain | macro-AP gain |")
    print("|---" * (4 + len(METRICS)) + "|")
    for size in options.sizes:
        results = {}
        for method in options.methods:
            runs = [run(options, pool, method, size, repeat) for repeat in range(options.repeats)]
            results |= {name: np.array([each[name] for each in runs]) for name in runs[0]}
        baselines = [results[name] for name in BASELINES if name in results]
        for name, values in results.items():
            cells = [f"{mean:.3f}" for mean in values.mean(axis=0)[:-1]]
            cells.append(f"{values[:, -1].mean():.4f}")
            for metric in (METRICS.index("micro-AP"), METRICS.index("macro-AP")):
                if name in BASELINES or not baselines:
                    cells.append("")
                    continue
                gains = values[:, metric] - max((b[:, metric] for b in baselines), key=np.mean)
                error = gains.std() / np.sqrt(max(len(gains) - 1, 1))
                cells.append(f"{gains.mean():+.3f} ± {error:.3f}")
            print(f"| {size} | {name} |", " | ".join(cells), "|", flush=True)


def sparsity(options: argparse.Namespace) -> None:
    """Print how many latent weights are not zero at 100 documents, with a component per label."""
    pool, counts, in_use = load(options), [], []
    for repeat in range(options.repeats):
        split = draw(options.corpus, pool, 100, options.unlabelled, repeat)
        nonzero = fit("point", split.X, split.Y, n_components=split.Y.shape[1]).latent_ != 0
        counts.append(nonzero.sum(axis=1))
        in_use.append(nonzero.any(axis=0).sum())
    print(f"Components in use: {np.mean(in_use):.1f} of {pool.Y.shape[1]}")
    print(f"Non-zero latent weights per label: mean {np.mean(counts):.2f}, most {np.max(counts)}")
    print(
        "Share of labels with 0, 1, ...:",
        (np.bincount(np.ravel(counts)) / np.size(counts)).round(3),
    )


def one_cost(options: argparse.Namespace, method: str, size: int) -> tuple[float, float, tuple]:
    """Return a fit's CPU seconds, the process's peak memory in MiB, and the problem's shape."""
    pool = load(options)
    if size > len(pool.Y):
        # Nothing is scored here, so the test rows can make up the number.
        X = sparse.vstack([pool.X, pool.X_test], format="csr")
        pool = Split(X, np.vstack([pool.Y, pool.Y_test]), pool.X_test, pool.Y_test)
    split = draw(options.corpus, pool, size, options.unlabelled, 0)
    with threadpool_limits(1):
        start = time.process_time()
        if method == "logistic":
            cross_validate(split.X, split.Y)
        else:
            fit(method, split.X, split.Y)
        seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak /= 2**20 if sys.platform == "darwin" else 2**10
    return seconds, peak, (*split.X.shape, split.Y.shape[1])


def cost(options: argparse.Namespace) -> None:
    """Print time and peak memory, each from a fresh process. The baseline's is its search alone."""
    print("| Documents x words x labels | Method | CPU seconds | Peak MiB | Time / baseline's |")
    print("|---" * 5 + "|")
    for size in options.sizes:
        results = {}
        for method in options.methods:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                results[method] = process.submit(one_cost, options, method, size).result()
        for method, (seconds, peak, shape) in results.items():
            ratio = f"{seconds / results['logistic'][0]:.2f}" if "logistic" in results else ""
            dimensions = " x ".join(f"{n:,}" for n in shape)
            print(f"| {dimensions} | {method} | {seconds:.1f} | {peak:.0f} | {ratio} |", flush=True)


def main() -> None:
    commands = {"curves": curves, "sparsity": sparsity, "cost": cost}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    parser.add_argument("corpus", choices=["reuters", "rcv1"])
    parser.add_argument("--rcv1", type=Path, help="an npz to use in place of fetch_rcv1")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 200, 500, 1000])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--unlabelled", type=float, default=0.0, help="share of cells to hide")
    parser.add_argument(
        "--methods", nargs="+", choices=["logistic", *MODELS], default=["logistic", "auto"]
    )
    parser.add_argument("--cache", type=Path, help="a folder of results to reuse and add to")
    options = parser.parse_args()
    with threadpool_limits(1):
        commands[options.command](options)


if __name__ == "__main__":
    main()
