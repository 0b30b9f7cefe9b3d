"""Locks a ring's pages in RAM, or says why it could not."""

import ctypes
import errno
import os


def pin(address: int, length: int) -> str | None:
    """Return None once locked, else the reason. Unmapping unlocks."""
    import resource

    library = ctypes.CDLL(None, use_errno=True)
    if library.mlock(ctypes.c_void_p(address), ctypes.c_size_t(length)) == 0:
        return None
    code = ctypes.get_errno()
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if code in (errno.ENOMEM, errno.EPERM) and limit != resource.RLIM_INFINITY:
        return (
            f"mlock refused {length:,} bytes, as RLIMIT_MEMLOCK allows this process {limit:,} "
            "in all; raise it with `ulimit -l`, or use a smaller ring"
        )
    return f"mlock refused {length:,} bytes: {os.strerror(code)}"
