"""Reuters-21578 news stories, in the ModApte split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from latentmtl.datasets import _sources
from latentmtl.datasets._download import DataHome, fetch_files
from latentmtl.datasets._optional import require

_TOPICS = ("corn", "wheat", "grain", "crude", "nat-gas", "ship", "dlr", "interest", "money-fx")

_DESCR = """\
Reuters-21578, Distribution 1.0

Stories from the Reuters newswire of 1987, in the ModApte split: 9,603 to train and 3,299 to test.
A task is a topic, and a story may have several topics or none. A text is all of the story's TEXT
element: title, dateline and body, where it has them.

Credit: assembled and labelled by staff of Reuters Ltd. and Carnegie Group, Inc., and prepared for
distribution by David D. Lewis, with Stephen Harding and Peter Shoemaker. The copy comes from the
marius92mc/document-classification-reuters21578 repository.

Terms: the copyright is Reuters Ltd.'s, and the data is for research purposes only. If you publish
results, acknowledge its use, call it "Reuters-21578, Distribution 1.0" and say where it can be
found. The full terms are in README.txt, beside the data in the cache. The data is downloaded on
request and is no part of latentmtl.
"""


def fetch_reuters(
    *,
    subset: str = "train",
    topics: Sequence[str] | str = _TOPICS,
    data_home: DataHome = None,
    download_if_missing: bool = True,
    return_X_y: bool = False,
) -> Bunch | tuple[list[str], Any]:
    """Load Reuters-21578 stories and their topics (multi-label text). Needs pandas.

    The data is for research purposes only. The download is 28 MB.

    Parameters
    ----------
    subset : {"train", "test", "all"}, default="train"
        The 9,603 training stories of the ModApte split, its 3,299 test stories, or both.
    topics : sequence of str or "all", default=nine topics
        The columns of ``target``, in order. The default is three groups of related topics: corn,
        wheat, grain; crude, nat-gas, ship; dlr, interest, money-fx. ``"all"`` is every topic of
        the split, sorted, and the same for each ``subset``. Stories with none of the topics stay.
    data_home : str or path-like, default=None
        The cache folder. By default ``LATENTMTL_DATA`` if that environment variable is set,
        else a ``latentmtl`` folder in the operating system's cache.
    download_if_missing : bool, default=True
        If False, never use the network: raise ``FileNotFoundError`` for a missing file.
    return_X_y : bool, default=False
        If True, return ``(data, target)`` in place of the Bunch.

    Returns
    -------
    bunch : sklearn.utils.Bunch
        data : list of str
            The stories.
        target : DataFrame of shape (n_stories, n_topics)
            1 where the story has the topic, else 0. The columns are the topics' names.
        target_names : list of str
            The topics' names.
        frame : DataFrame of shape (n_stories, 2 + n_topics)
            ``text``, ``subset`` (``"train"`` or ``"test"``) and ``target`` together.
        task_column : None
            The tasks are the columns of ``target``.
        feature_names, task_feature_names : list of str
            Empty: the features come from a vectoriser.
        DESCR : str
            A description, with the data's credit and terms.
    (data, target) : tuple
        If ``return_X_y`` is True.
    """
    if subset not in ("train", "test", "all"):
        raise ValueError(f"subset={subset!r} is unknown. Use 'train', 'test' or 'all'.")
    if not isinstance(topics, Iterable) or (isinstance(topics, str) and topics != "all"):
        raise ValueError(f"topics={topics!r} is not a list. Use a list like ['corn'], or 'all'.")
    pd = require("pandas", "fetch_reuters")
    paths = fetch_files(_sources.REUTERS, data_home, download_if_missing).values()
    stories = [story for path in paths if path.suffix == ".sgm" for story in _read_modapte(path)]
    names = _choose_topics(topics, {topic for story in stories for topic in story.topics})
    stories = [story for story in stories if subset in (story.subset, "all")]

    texts = [" ".join(story.text).strip() for story in stories]
    labels = np.array([[name in story.topics for name in names] for story in stories], np.int64)
    target = pd.DataFrame(labels, columns=names)
    if return_X_y:
        return texts, target
    inputs = pd.DataFrame({"text": texts, "subset": [story.subset for story in stories]})
    return Bunch(
        data=texts,
        target=target,
        target_names=names,
        frame=inputs.join(target),
        task_column=None,
        feature_names=[],
        task_feature_names=[],
        DESCR=_DESCR,
    )


def _choose_topics(topics: Sequence[str] | str, known: set[str]) -> list[str]:
    names = sorted(known) if isinstance(topics, str) else list(topics)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"topics has unknown names {unknown}. Choose from {sorted(known)}.")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"topics={names} is empty or has repeats. Name each topic once.")
    return names


@dataclass(frozen=True)
class _Story:
    subset: str
    has_topics: bool
    topics: set[str] = field(default_factory=set)
    text: list[str] = field(default_factory=list)


class _StoryParser(HTMLParser):
    """Collects each REUTERS element's topics and text. HTMLParser lowers the case of names."""

    def __init__(self) -> None:
        super().__init__()
        self.stories: list[_Story] = []
        self._section: str | None = None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "reuters":
            values = dict(attrs)
            self.stories.append(
                _Story(str(values["lewissplit"]).lower(), values["topics"] == "YES")
            )
        elif tag in ("topics", "text"):
            self._section = tag

    def handle_endtag(self, tag: str) -> None:
        if tag == self._section:
            self._section = None

    def handle_data(self, data: str) -> None:
        if self._section == "topics":
            self.stories[-1].topics.add(data)
        elif self._section == "text":
            self.stories[-1].text.append(data)


@cache  # Both subsets come from the same files, and parsing them all takes seconds.
def _read_modapte(path: Path) -> list[_Story]:
    parser = _StoryParser()
    parser.feed(path.read_text(encoding="latin-1"))
    return [s for s in parser.stories if s.has_topics and s.subset in ("train", "test")]
