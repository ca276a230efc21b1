"""Drives a server with requests and reports what it saw.

`Harness` runs loads of prepared messages against any target, and `summarise` gives a run's figures.
`session.load_test` does both for a served model, as the command does.
"""

from shortlist.loadtest.harness import Harness, Run
from shortlist.loadtest.load import Load
from shortlist.loadtest.summary import Summary, summarise
from shortlist.loadtest.targets import GrpcioTarget, GrpcTarget
from shortlist.loadtest.traffic import Traffic, prepare

__all__ = [
    "GrpcTarget",
    "GrpcioTarget",
    "Harness",
    "Load",
    "Run",
    "Summary",
    "Traffic",
    "prepare",
    "summarise",
]
