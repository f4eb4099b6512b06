"""Choices among digital cameras in a conjoint survey."""

from typing import Any

import numpy as np
from sklearn.utils import Bunch

from latentmtl.datasets import _sources
from latentmtl.datasets._bunch import tabular_bunch
from latentmtl.datasets._download import DataHome, fetch_files
from latentmtl.datasets._optional import read_r_objects, require

_BRANDS = ("canon", "sony", "nikon", "panasonic")
_FEATURES = (*_BRANDS, "pixels", "zoom", "video", "swivel", "wifi", "price")
_N_ALTERNATIVES = 5

_DESCR = """\
Cameras

332 people each made 16 choices among four digital cameras and buying none: 26,560 rows, one for
each alternative. A task is a person, and chosen, the target, is 1 for the alternative taken.

canon, sony, nikon and panasonic mark the brand. pixels, zoom, video, swivel and wifi are 1 for the
better of two levels. price is in hundreds of dollars. The fifth alternative is "none", and has
zeros throughout, so a brand's weight is measured from not buying.

Credit: G. M. Allenby, J. D. Brazell, J. R. Howell and P. E. Rossi (2014), Quantitative Marketing
and Economics 12. The copy comes from the R package bayesm.

Terms: bayesm is under the GPL. The data is downloaded on request and is no part of latentmtl.
"""


def fetch_camera(
    *, data_home: DataHome = None, download_if_missing: bool = True, return_X_y: bool = False
) -> Bunch | tuple[Any, Any]:
    """Load 332 people's choices among cameras (discrete choice). Needs the ``rdata`` extra.

    Parameters
    ----------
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
        data : DataFrame of shape (26560, 12)
            ``person``, ``situation`` (1 to 16 for each person) and the ten features.
        target : Series of shape (26560,)
            ``chosen``: 1 for the alternative taken, and otherwise 0.
        frame : DataFrame of shape (26560, 15)
            ``data`` and ``target``, with ``alternative`` (1 to 5) and ``brand`` as text, which is
            ``"none"`` in the fifth.
        task_column, situation_column : str
            ``"person"`` and ``"situation"``.
        feature_names : list of str
            Four indicators of the brand, five of other attributes, and the price.
        DESCR : str
            A description, with the data's credit and terms.
    (data, target) : tuple
        If ``return_X_y`` is True.
    """
    fix = "Install latentmtl's rdata extra, or run `pip install rdata pandas`."
    require("rdata", "fetch_camera", fix)
    pd = require("pandas", "fetch_camera", fix)
    (path,) = fetch_files(_sources.CAMERA, data_home, download_if_missing).values()
    people = read_r_objects(path)["camera"]
    features = np.vstack([np.asarray(each["X"], float) for each in people])
    taken = np.array([each["y"] for each in people], np.int64)
    person, situation, alternative = 1 + np.indices((*taken.shape, _N_ALTERNATIVES)).reshape(3, -1)

    brands = features[:, : len(_BRANDS)]
    frame = pd.DataFrame(
        {
            "person": person,
            "situation": situation,
            "alternative": alternative,
            "brand": np.where(brands.any(1), np.take(_BRANDS, brands.argmax(1)), "none"),
            **dict(zip(_FEATURES, features.T, strict=True)),
            "chosen": (alternative == taken.repeat(_N_ALTERNATIVES)).astype(np.int64),
        }
    )
    bunch = tabular_bunch(
        frame,
        task_column="person",
        feature_names=_FEATURES,
        target_name="chosen",
        situation_column="situation",
        DESCR=_DESCR,
    )
    bunch.data.insert(1, "situation", situation)
    return (bunch.data, bunch.target) if return_X_y else bunch
