"""The errors raised while finding kernels and their figures."""

from gputool_core.errors import GputoolError, InputError


class NoKernelError(InputError):
    """The input defines no kernel."""


class UnknownKernelError(GputoolError, LookupError):
    """No kernel has the name asked for."""


class TargetError(GputoolError):
    """The code cannot run on the device asked for, or names a device that is not modelled."""


class PtxasError(InputError):
    """ptxas is missing, or gave no figures."""
