"""One verified file for a program's device code. docs/module-format.md describes the format."""

from gputool_core.binary.gpumod.reader import DamagedModuleError, NewerFormatError
from gputool_core.module.module import Module, Segment
from gputool_core.module.parts import Part
from gputool_core.module.toolchain import ToolchainError

__all__ = ["DamagedModuleError", "Module", "NewerFormatError", "Part", "Segment", "ToolchainError"]
