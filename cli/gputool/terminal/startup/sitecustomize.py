"""Python runs this at its start, in every process of a program that gputool runs.

It imports nothing of gputool's until the process asks for Triton or torch, as most never do.
"""

import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path


class _FirstUse:
    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name not in ("torch", "triton"):
            return None
        sys.meta_path.remove(self)
        from gputool.terminal.python_program import emulate_this_process

        emulate_this_process()
        return importlib.util.find_spec(name)


def _run_the_usual_sitecustomize() -> None:
    """This file hides any that the environment has."""
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    this = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    sys.modules.setdefault("sitecustomize", this)


_run_the_usual_sitecustomize()
sys.meta_path.insert(0, _FirstUse())
