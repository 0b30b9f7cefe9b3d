"""One definition of a kernel, as PTX still to be compiled or as finished figures."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.image import Image, Kind
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.kernel import KernelResources


class LaunchMetadata(NamedTuple):
    """How a framework that compiled the kernel will launch it."""

    block_size: int
    dynamic_smem: int
    cluster: tuple[int, ...] | None
    tensor_memory_columns: int | None
    configuration: str  # What tells it from other builds of the kernel.
    stem: str  # The path, less its suffix, that the kernel's files share.


@dataclass(frozen=True, slots=True, eq=False)
class Variant:
    name: str
    source: str
    arch: Arch
    code: PtxModule | KernelResources
    location: str | None = None  # Where in the source.
    unit: str | None = None  # A GPU runs one of the variants that share a source, unit and name.
    metadata: LaunchMetadata | None = None
    image: Image | None = None  # The cubin, if the figures are one's.
    ptx: Callable[[], Iterable[PtxModule]] | None = None  # Gives the PTX that came with it.

    @property
    def identity(self) -> tuple[str, str | None, str]:
        return self.source, self.unit, self.name

    @property
    def kind(self) -> Kind:
        return Kind.PTX if isinstance(self.code, PtxModule) else Kind.CUBIN


def ptx_variants(modules: Iterable[PtxModule]) -> Iterator[Variant]:
    for module in modules:
        for name in module.kernels:
            yield Variant(
                name, module.source.name, module.target, module, module.member, module.member
            )
