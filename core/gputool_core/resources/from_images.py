"""The kernels of one image: a cubin's figures, or PTX that is still to be assembled."""

from collections.abc import Iterator
from dataclasses import replace

from gputool_core.binary.cuda.spills import spill_instructions
from gputool_core.binary.image import Image, Kind
from gputool_core.errors import InputError
from gputool_core.inputs.contents import Contents
from gputool_core.inputs.formats import Format
from gputool_core.inputs.ptx_images import ptx_modules
from gputool_core.ptx.syntax import LaunchBounds
from gputool_core.ptx.tensor_memory import TensorMemory
from gputool_core.resources.kernel import (
    KernelResources,
    RegisterSource,
    RegisterUsage,
    Toolchain,
    lower_bounds_note,
)
from gputool_core.resources.variant import Variant, ptx_variants

_UNLINKED = lower_bounds_note("This code is not yet device-linked")


def image_variants(image: Image, contents: Contents) -> Iterator[Variant]:
    """Yield a variant for each kernel of a cubin or a PTX image."""
    assert image.arch
    source, is_whole_file = contents.path, contents.format in (Format.PTX, Format.CUBIN)
    location = image.member or (None if is_whole_file else image.name)
    # Loose files of a wheel stand alone, as they would in a folder.
    unit = image.fatbin or image.member
    if image.kind is Kind.PTX:
        for variant in ptx_variants(ptx_modules(image)):
            yield replace(variant, source=source, location=location, unit=unit)
        return
    cubin, target = image.cubin(), image.arch.renumbered
    kernels = cubin.kernels()
    spill_counts = spill_instructions(cubin, kernels)
    for kernel in kernels:
        launch, spills = kernel.launch, spill_counts[kernel.name]
        allocates = launch.allocates_tensor_memory
        if kernel.registers is None:
            raise InputError(f"{image.name} records no register count for {kernel.name}", source)
        figures = KernelResources(
            name=kernel.name,
            source=source,
            arch=target,
            register_usage=RegisterUsage.exactly(kernel.registers, RegisterSource.BINARY),
            static_smem=kernel.static_smem,
            barriers=kernel.barriers,
            uses_dynamic_smem=kernel.uses_dynamic_smem,
            tensor_memory=TensorMemory(None if allocates else 0, allocates),
            moves_registers=launch.uses_setmaxnreg,
            # A recursive kernel's stack may be recorded as 0.
            stack=None if spills is None and not kernel.stack else kernel.stack,
            spill_stores=0 if spills == 0 else None,
            spill_loads=0 if spills == 0 else None,
            spill_instructions=spills,
            register_cap=launch.register_cap,
            bounds=LaunchBounds(
                maxntid=launch.max_threads,
                reqntid=launch.required_threads,
                reqnctapercluster=launch.cluster_shape,
                maxclusterrank=launch.max_cluster_blocks,
                explicitcluster=launch.explicit_cluster,
                blocksareclusters=launch.blocks_are_clusters,
            ),
            awaits_linking=cubin.relocatable,
            toolchain=Toolchain(cubin.toolkit),
            notes=(_UNLINKED,) if cubin.relocatable else (),
        )
        yield Variant(kernel.name, source, target, figures, location, unit, image=image)
