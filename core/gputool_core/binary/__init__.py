"""Reads ELF files, cubins, fatbins, archives and wheels. No offset or size is taken on trust."""

from gputool_core.binary.region import BinaryError

__all__ = ["BinaryError"]
