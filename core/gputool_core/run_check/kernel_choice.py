"""Picks the kernel to run, and refuses a name that stands for two."""

from collections.abc import Sequence

from gputool_core.emulator.launch import choose_kernel
from gputool_core.errors import RuleError
from gputool_core.names import short_name
from gputool_core.ptx.same_code import is_same_kernel
from gputool_core.ptx.syntax import Function, PtxModule


def only_kernel(
    modules: Sequence[PtxModule], name: str | None, arch: str | None
) -> tuple[PtxModule, Function]:
    """Return the kernel that the GPU would run, with its module.

    Raises RuleError if another module has different code under the same name, as `static`
    kernels of two source files may. Copies of one kernel, and its builds for other targets, pass.
    """
    module, kernel, _ = choose_kernel(modules, name, arch)
    holders = [other for other in modules if kernel.name in other.kernels]
    alike = [other for other in holders if other.target == module.target]
    # Builds for two targets cannot be compared, but those of one kernel come from one object file.
    compared = {other.member for other in alike} | {None}
    rivals = [other for other in holders if module.member and other.member not in compared]
    for other in (*alike, *rivals):
        if not is_same_kernel(kernel.name, module, other):
            places = [_origin(twin) for twin in holders if twin in (module, other)]
            raise RuleError(
                "kernel",
                f"two different kernels are named {short_name(kernel.name)}, in {places[0]} and in "
                f"{places[1]}; give only the PTX or the object file of the one to run",
            )
    return module, kernel


def _origin(module: PtxModule) -> str:
    line = module.source.line_at(module.start)
    is_first = module.source.text.count(".version", 0, module.start) == 0
    return module.member or module.source.name + ("" if is_first else f" from line {line}")
