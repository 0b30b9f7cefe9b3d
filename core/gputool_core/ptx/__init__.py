"""Reads PTX: its modules, kernels and instructions, and what a kernel's text shows it to need."""

from gputool_core.ptx.lexer import PtxError
from gputool_core.ptx.syntax import LaunchBounds

__all__ = ["LaunchBounds", "PtxError"]
