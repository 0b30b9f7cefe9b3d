"""One definition of a kernel, as PTX still to be compiled or as finished figures."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from gputool_core.arch import Arch
from gputool_core.binary.image import Image, Kind
from gputool_core.ptx.syntax import PtxModule
from gputool_core.resources.kernel import KernelResources
from gputool_core.resources.launch_request import LaunchRequest


class LaunchMetadata(NamedTuple):
    """How a framework that compiled the kernel will launch it."""

    block_size: int
    dynamic_smem: int
    cluster: tuple[int, ...] | None
    tensor_memory_columns: int | None
    configuration: str  # What tells it from other builds of the kernel.
    stem: str  # The path, less its suffix, that the kernel's files share.
    cooperative: bool = False

    def applied_to(self, kernel: KernelResources) -> tuple[KernelResources, LaunchRequest]:
        """The kernel with its columns of tensor memory, and its launch."""
        # With warp specialisation the kernel demands more threads than the metadata counts.
        agrees = not kernel.bounds.reqntid or kernel.bounds.max_threads == self.block_size
        if columns := self.tensor_memory_columns:
            memory = kernel.tensor_memory._replace(columns=columns, allocates=True)
            kernel = replace(kernel, tensor_memory=memory)
        return kernel, LaunchRequest(
            (self.block_size,) if agrees else None,
            self.dynamic_smem,
            cluster=self.cluster,
            framework="Triton",
            configuration=self.configuration,
            cooperative=self.cooperative,
        )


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
