"""Readers that fill stages asynchronously, as a kernel's producer does, and their hazards."""

from gputool_core.pipeline.readers import TmaIm2colGlobalReader, TmaTiledGlobalReader
from gputool_core.tma.faults import Hazard

__all__ = ["Hazard", "TmaIm2colGlobalReader", "TmaTiledGlobalReader"]
