"""Which of the variants of some code a GPU runs. Every command chooses through `best_for`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from gputool_core.arch import Arch
from gputool_core.binary.cuda.fatbin import LINKED_SECTION
from gputool_core.binary.image import Image, Kind
from gputool_core.errors import InputError
from gputool_core.inputs.ptx_images import ptx_modules

_CUDA_KINDS = (Kind.LTO_IR, Kind.PTX, Kind.CUBIN)  # The best last.
_LARGEST_EMPTY = 8192  # Bytes. Empty cubins take up to half of this.


class Code(Protocol):
    @property
    def kind(self) -> Kind: ...

    @property
    def arch(self) -> Arch | None: ...


Variant = TypeVar("Variant", bound=Code)


def runs_on(code: Code, gpu: Arch) -> bool:
    if code.arch is None or code.kind not in _CUDA_KINDS:
        return False
    return code.arch.cubin_runs_on(gpu) if code.kind is Kind.CUBIN else code.arch.ptx_runs_on(gpu)


def best_for(variants: Iterable[Variant], gpu: Arch) -> list[Variant]:
    """Return the variants that tie for best: a cubin before PTX, and then the most specific."""
    ranked: dict[tuple[int, tuple[int, int]], list[Variant]] = defaultdict(list)
    for code in variants:
        if code.arch and runs_on(code, gpu):
            ranked[_CUDA_KINDS.index(code.kind), code.arch.renumbered.preference].append(code)
    return ranked[max(ranked)] if ranked else []


def best_image(fatbin: Sequence[Image], gpu: Arch) -> Image | None:
    """Return the image of a fatbin that the GPU runs, or None if there is none."""
    # The driver cannot compile LTO-IR, so it serves only where a linker is sure to see it.
    if any(image.kind is not Kind.LTO_IR for image in fatbin):
        fatbin = [image for image in fatbin if image.kind is not Kind.LTO_IR or image.for_linking]
    return next(iter(best_for(fatbin, gpu)), None)


def fatbins_of(images: Iterable[Image]) -> list[list[Image]]:
    """Return each fatbin's images. Cubins and PTX that are in no fatbin make one list."""
    cuda = [image for image in images if image.fatbin or image.kind in _CUDA_KINDS]
    is_leftover = leftover_test(cuda)
    fatbins: dict[str | None, list[Image]] = defaultdict(list)
    for image in cuda:
        if not is_leftover(image):
            fatbins[image.fatbin].append(image)
    return list(fatbins.values())


def leftover_test(images: Iterable[Image]) -> Callable[[Image], bool]:
    """Return a test for the device linker's input in a file that has since been linked."""
    linked = {image.source for image in images if image.section == LINKED_SECTION}
    return lambda image: image.for_linking and image.source in linked


def is_empty(fatbin: Sequence[Image]) -> bool:
    """Whether it defines no function and no variable, as the stub that nvcc links in."""

    def defines_nothing(image: Image) -> bool:
        if image.kind is Kind.CUBIN:
            return image.cubin().is_empty()
        is_ptx = image.kind is Kind.PTX
        return is_ptx and not any(m.functions or m.variables for m in ptx_modules(image))

    try:
        return all(i.size <= _LARGEST_EMPTY for i in fatbin) and all(map(defines_nothing, fatbin))
    except InputError:  # Whoever reads the image will report that.
        return False
