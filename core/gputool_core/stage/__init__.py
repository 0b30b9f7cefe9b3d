"""Shared memory as a matrix kernel stages it: layouts, tiles and bank conflicts."""

from gputool_core.stage.banks import BankConflicts, bank_conflicts, ldmatrix_conflicts
from gputool_core.stage.config import StageMemoryConfig
from gputool_core.stage.memory import StridedStageMemory
from gputool_core.stage.tile import StridedTile

__all__ = [
    "BankConflicts",
    "StageMemoryConfig",
    "StridedStageMemory",
    "StridedTile",
    "bank_conflicts",
    "ldmatrix_conflicts",
]
