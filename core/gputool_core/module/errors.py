"""The reasons for which a module does not load."""

from gputool_core.binary.region import BinaryError
from gputool_core.errors import InputError


class DamagedModuleError(BinaryError):
    """The bytes are not those that were written."""


class NewerFormatError(InputError):
    """A later gputool wrote the module."""


class ToolchainError(InputError):
    """Another toolchain built the code than the one expected."""
