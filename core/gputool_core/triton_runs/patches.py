"""Changes to other libraries that are undone together, and that can wait for an import."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from importlib.machinery import ModuleSpec
from types import ModuleType
from unittest.mock import patch


class Patches(ExitStack):
    def replace(self, target: object, **attributes: object) -> None:
        for name, value in attributes.items():
            self.enter_context(patch.object(target, name, value, create=True))

    def after_import(self, name: str, apply: Callable[["Patches"], None]) -> None:
        """Call `apply` now if the module is loaded, and otherwise as soon as it is.

        torch takes seconds to import, and programs set its environment variables before they do.
        """
        if name in sys.modules:
            apply(self)
            return
        finder = _ImportWatcher(name, lambda: apply(self))
        sys.meta_path.insert(0, finder)
        self.callback(sys.meta_path.remove, finder)


class _ImportWatcher:
    def __init__(self, name: str, on_import: Callable[[], None]) -> None:
        self._name, self._on_import, self._is_searching = name, on_import, False

    def find_spec(
        self, name: str, _path: Sequence[str] | None, _target: ModuleType | None = None, /
    ) -> ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        with patch.object(self, "_is_searching", True):
            spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_tell(module: ModuleType) -> None:
                execute(module)
                self._on_import()

            spec.loader.exec_module = execute_and_tell  # type: ignore[method-assign]
        return spec
