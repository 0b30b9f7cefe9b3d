"""One definition of a kernel, as PTX still to be compiled or as finished figures."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.kernel import KernelResources


class LaunchMetadata(NamedTuple):
    """How a framework that compiled the kernel will launch it."""

    block_size: int
    dynamic_smem: int


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    name: str
    source: str
    target: Arch
    code: PtxModule | KernelResources
    location: str | None = None  # Where in the source.
    unit: str | None = None  # A GPU runs one of the variants that share a source, unit and name.
    metadata: LaunchMetadata | None = None

    @property
    def identity(self) -> tuple[str, str | None, str]:
        return self.source, self.unit, self.name

    @property
    def is_ptx(self) -> bool:
        return isinstance(self.code, PtxModule)

    @property
    def preference(self) -> tuple[bool, tuple[int, int]]:
        """The driver compiles PTX only when no machine code fits."""
        return not self.is_ptx, self.target.preference

    def runs_on(self, gpu: Arch) -> bool:
        return self.target.ptx_runs_on(gpu) if self.is_ptx else self.target.cubin_runs_on(gpu)


@dataclass(slots=True)
class Found:
    variants: list[Variant] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # Sentences on code that gives no figures.


def ptx_variants(modules: Iterable[PtxModule]) -> Iterator[Variant]:
    for module in modules:
        for name in module.kernels:
            yield Variant(
                name, module.source.name, module.target, module, module.member, module.member
            )
