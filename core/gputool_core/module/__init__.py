"""One verified file for a program's device code. docs/module-format.md describes the format."""

from gputool_core.module.errors import DamagedModuleError, NewerFormatError, ToolchainError
from gputool_core.module.module import Module, Segment
from gputool_core.module.parts import Part

__all__ = ["DamagedModuleError", "Module", "NewerFormatError", "Part", "Segment", "ToolchainError"]
