"""Simulated tasks whose truth is known, and public multi-task data sets."""

from latentmtl.datasets._camera import fetch_camera
from latentmtl.datasets._computer_survey import fetch_computer_survey
from latentmtl.datasets._landmine import fetch_landmine
from latentmtl.datasets._orange_juice import fetch_orange_juice
from latentmtl.datasets._reuters import fetch_reuters
from latentmtl.datasets._school import fetch_school
from latentmtl.datasets._simulation import make_tasks

__all__ = [
    "fetch_camera",
    "fetch_computer_survey",
    "fetch_landmine",
    "fetch_orange_juice",
    "fetch_reuters",
    "fetch_school",
    "make_tasks",
]
