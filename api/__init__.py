"""Personalised video highlights: the moment of each video that a viewer would have cut.

>>> import reelpick
>>> result = reelpick.detect("match.mp4", history=["goal.gif", "save.gif"], out="previews")
>>> result.highlights[0].preview
'previews/match-1.gif'
"""

from reelpick.detector import Detector, History, detect
from reelpick.schemas.errors import InputError, ReelpickError
from reelpick.schemas.results import Curve, Highlight, Result, Summary

__all__ = ["Curve", "Detector", "Highlight", "History", "InputError", "ReelpickError", "Result", "Summary", "detect"]
