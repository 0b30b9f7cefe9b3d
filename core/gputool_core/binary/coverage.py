"""Which image of a fatbin a GPU would run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gputool_core.arch import Arch
from gputool_core.binary.fatbin import LINKED_SECTION
from gputool_core.binary.image import Image, Kind

_CUDA_KINDS = (Kind.CUBIN, Kind.PTX, Kind.LTO_IR)  # The best first.


def fatbins_of(images: Iterable[Image]) -> list[list[Image]]:
    """Each fatbin's variants. Cubins and PTX that are in no fatbin count as one between them."""
    cuda = [each for each in images if each.fatbin or each.kind in _CUDA_KINDS]
    # Once a file is linked, the linker's input is only a leftover.
    linked = {each.source for each in cuda if each.section == LINKED_SECTION}
    fatbins: dict[str | None, list[Image]] = defaultdict(list)
    for image in cuda:
        if not (image.for_linking and image.source in linked):
            fatbins[image.fatbin].append(image)
    return list(fatbins.values())


def best_image(variants: Sequence[Image], gpu: Arch) -> Image | None:
    """A cubin if one fits, else PTX, else LTO-IR; of each, the most specific."""
    # The driver cannot compile LTO-IR, so it serves only where a linker is sure to see it.
    is_all_lto = all(each.kind is Kind.LTO_IR for each in variants)
    for kind in _CUDA_KINDS:
        runs_on = Arch.cubin_runs_on if kind is Kind.CUBIN else Arch.ptx_runs_on
        fitting = [
            (each.arch.renumbered.preference, -place)
            for place, each in enumerate(variants)
            if each.kind is kind and each.arch and runs_on(each.arch, gpu)
            if kind is not Kind.LTO_IR or is_all_lto or each.for_linking
        ]
        if fitting:
            return variants[-max(fitting)[1]]
    return None
