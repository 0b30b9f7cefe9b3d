"""Runs a command under the server."""

import os
import resource
import subprocess
from collections.abc import Sequence

from gputool_core.cuda_runs.server import Server
from gputool_core.cuda_runs.session import Session
from gputool_core.cuda_runs.stand_ins.environment import program_environment
from gputool_core.errors import GputoolError


def run_command(words: Sequence[str], session: Session) -> int:
    """Return the command's exit status, as a shell would. What was found is in `session`.

    Raises GputoolError if it cannot be started.
    """
    with Server(session) as server, program_environment(server.name, os.environ) as environment:
        try:
            program = subprocess.Popen(words, env=environment, close_fds=False)
        except OSError as error:
            is_here = isinstance(error, FileNotFoundError) and os.access(words[0], os.X_OK)
            hint = f"; for the file in this folder, write ./{words[0]}" * (
                is_here and "/" not in words[0]
            )
            raise GputoolError(f"cannot run {words[0]}: {error.strerror}{hint}") from None
        _allow_many_connections()
        try:
            status = program.wait()
        finally:
            program.terminate()  # If gputool itself is being ended.
    if session.bug:
        raise session.bug
    return status if status >= 0 else 128 - status


def _allow_many_connections() -> None:
    """Each thread of each process has one."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
