import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import StandardScaler

from latentmtl import BottleneckMTL, PointEstimation
from tests.distributed.frames import FEATURES, cut, join, make_frame, model


def spoil(column, value, start=719):
    return lambda frame: frame.assign(**{column: frame[column].mask(frame.index >= start, value)})


BAD_DATA = {
    "infinity in X": ({}, spoil("a", np.inf)),
    "NaN in y": ({}, spoil("y", np.nan)),
    "infinite y": ({}, spoil("y", np.inf)),
    "NaN weight": ({}, spoil("w", np.nan)),
    "negative weight": ({}, spoil("w", -1)),
    "no weight": ({}, spoil("w", 0, start=0)),
    "no rows": ({}, lambda frame: frame[:0]),
    "missing id": ({}, spoil("task", np.nan)),
    "fractional id": ({}, lambda frame: spoil("task", 0.5)(frame.astype({"task": float}))),
    "numbers as text": ({}, lambda frame: frame.assign(a="0,5")),
    "text target": ({}, lambda frame: frame.assign(y="text")),
    "negative count": ({"likelihood": "poisson"}, spoil("y", -1)),
    "one class": ({"likelihood": "logistic"}, spoil("y", 1, start=0)),
    "continuous classes": ({"likelihood": "logistic"}, lambda frame: frame.assign(y=frame["a"])),
    "task feature varies in a partition": ({"task_features": ["size"]}, spoil("size", 9.0, 30)),
    "task feature varies between partitions": (
        {"task_features": ["size"]},
        lambda frame: frame.assign(task=0, size=1.0 * (frame.index >= 700)),
    ),
    "unordered ids": ({"prior": "markov"}, lambda frame: frame.astype({"task": str})),
    "no such task_column": ({"task_column": "store"}, lambda frame: frame),
    "no such shared feature": ({"shared_features": ["c"]}, lambda frame: frame),
    "task features without ids": (
        {"task_column": None, "task_features": ["size"]},
        lambda frame: frame,
    ),
}


@pytest.mark.parametrize("case", BAD_DATA)
def test_bad_data_gets_the_message_that_it_gets_in_memory(case):
    settings, change = BAD_DATA[case]
    frame, messages = change(make_frame("logistic").assign(w=1.0).astype({"y": float})), []
    for each in (cut(frame, 700), frame):
        with pytest.raises(ValueError) as caught:
            model("auto", **settings).fit(each[[*FEATURES, "size"]], each["y"], each["w"])
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_three_classes_are_found_though_each_partition_has_two():
    lazy = cut(spoil("y", 2, start=700)(make_frame("logistic").astype({"y": float})), 700)
    fitted = model(likelihood="logistic", tol=1.0).fit(lazy[FEATURES], lazy["y"])
    assert fitted.classes_.tolist() == [0, 1, 2]


def test_a_refusal_says_which_partition():
    lazy = cut(spoil("a", np.inf)(make_frame()), 0, 300)
    with pytest.raises(ValueError, match="Column 'a'") as caught:
        model().fit(lazy[FEATURES], lazy["y"])
    assert caught.value.__notes__ == ["Found in partition 2 of the Dask DataFrame."]


@pytest.mark.parametrize("name", ["y", "sample_weight", "task"])
@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (lambda frame: cut(frame), ValueError, "X has 2 partitions, but {} has 1"),
        (lambda frame: cut(frame, 301), ValueError, r"\d+ rows, but that of {} has \d+"),
        (lambda frame: cut(frame[::-1], 300), ValueError, "X and {} have different indexes"),
        (lambda frame: frame, TypeError, "{} must be a Dask Series; got: in-memory Series"),
    ],
)
def test_misaligned_arguments(name, other, error, message):
    frame = make_frame()
    lazy, columns = cut(frame, 300), {"y": "y", "sample_weight": "w", "task": "task"}
    arguments = {key: lazy[column] for key, column in columns.items()}
    arguments[name] = other(frame)[columns[name]]
    with pytest.raises(error, match=message.format(name)):
        model(task_column=None).fit(lazy[["a", "b"]], **arguments)


def unreadable():
    """A frame that fails the test if any of it is computed."""
    return dd.from_map(lambda _: pytest.fail("read"), [0], meta=make_frame().iloc[:0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preprocessor": StandardScaler()}, r"preprocessor=StandardScaler\(\) cannot be fitted"),
        ({"inference": "point"}, "inference='point' needs the rows in memory"),
        ({"inference": PointEstimation()}, r"inference=PointEstimation\(\) needs the rows"),
    ],
)
def test_unsupported_settings(settings, message):
    lazy = unreadable()
    with pytest.raises(ValueError, match=message):
        model(**settings).fit(lazy[FEATURES], lazy["y"])


def test_unsupported_arguments():
    lazy, frame = unreadable(), make_frame()
    with pytest.raises(ValueError, match="A 2-D y cannot be fitted with a Dask DataFrame"):
        model().fit(lazy[FEATURES], lazy[["y", "w"]])
    with pytest.raises(ValueError, match="the target y is None"):
        model().fit(lazy[FEATURES], None)
    with pytest.raises(ValueError, match="Task ids were given twice"):
        model().fit(lazy[FEATURES], lazy["y"], task=lazy["task"])
    with pytest.raises(TypeError, match="X must be a Dask DataFrame; got: in-memory DataFrame"):
        model().fit(frame[FEATURES], lazy["y"])
    with pytest.raises(TypeError, match="X must be a Dask DataFrame; got: Dask Array"):
        model().fit(lazy[FEATURES].to_dask_array(), lazy["y"])
    with pytest.raises(TypeError, match=r"BottleneckMTL\.fit does not take Dask"):
        BottleneckMTL(task_column="task").fit(lazy[FEATURES], lazy["y"])


def test_unsupported_methods():
    lazy, frame = unreadable(), make_frame()
    with pytest.raises(TypeError, match="partial_fit does not take Dask"):
        model().partial_fit(lazy[FEATURES], lazy["y"])
    network = BottleneckMTL(1, task_column="task", random_state=0, tol=1e3)
    network.fit(frame[FEATURES], frame["y"])
    for method in (network.adapt, network.log_evidence):
        with pytest.raises(TypeError, match="takes Dask collections only for a model of narrow"):
            method(lazy[FEATURES], lazy["y"])


def test_wide_data():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(20, 130))).add_prefix("x")
    lazy = cut(frame.assign(task=np.arange(20) % 4), 10)
    with pytest.raises(ValueError, match=r"Wide data .* 130 features and 5 rows"):
        model().fit(lazy, lazy["x0"])


def test_ids_of_different_types_in_different_partitions():
    frame = make_frame()
    lazy = join([frame[:300], frame[300:].astype({"task": str})])
    with pytest.raises(ValueError, match="holds ids of type int, str"):
        model().fit(lazy[FEATURES], lazy["y"])


def test_markov_needs_one_order_of_categories():
    lazy = cut(make_frame().sort_values("task"), 300).astype({"task": "category"})
    lazy["task"] = lazy["task"].cat.as_ordered()
    with pytest.raises(ValueError, match="different categories in different partitions"):
        model(1, prior="markov").fit(lazy[FEATURES], lazy["y"])


@pytest.mark.parametrize("change", [lambda f: f.assign(task=f["task"] + 1), lambda f: f[1:]])
def test_data_that_changes_between_passes(change):
    frame = make_frame()
    versions = iter([frame, change(frame)])
    lazy = dd.from_delayed([dask.delayed(lambda: next(versions))()], meta=frame.iloc[:0])
    estimator = model()
    with pytest.raises(ValueError, match="held other rows when it was read again"):
        estimator.fit(lazy[FEATURES], lazy["y"])
    assert not hasattr(estimator, "coef_")
