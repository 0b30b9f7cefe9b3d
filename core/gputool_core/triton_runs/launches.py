"""Runs one launch of a Triton kernel on the emulation's device."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from gputool_core.emulator import Allocation, EmulatedDevice, RunResult, UnsupportedError
from gputool_core.emulator.arguments import Arrays
from gputool_core.emulator.device.footprints import Touch
from gputool_core.emulator.device.parameters import Pointer
from gputool_core.emulator.launch import MOST_BLOCKS
from gputool_core.errors import InputError, RuleError
from gputool_core.triton_runs import footprints
from gputool_core.triton_runs.emulation import TritonEmulation, TritonLaunch
from gputool_core.triton_runs.footprints import Edges
from gputool_core.triton_runs.kernels import CompiledKernel
from gputool_core.triton_runs.pointers import TensorPointer


class LaunchRefusedError(RuleError, RuntimeError):
    """CUDA would refuse the launch, which Triton reports as a RuntimeError."""


class Request(NamedTuple):
    kernel: CompiledKernel
    programs: Sequence[int]  # Each is a cluster.
    parameters: Sequence[TensorPointer | Pointer | bytes | None]
    stream: int
    is_cooperative: bool
    is_dependent: bool
    is_autotuning: bool


def launch(emulation: TritonEmulation, request: Request) -> None:
    """Record the launch, and raise if it has an error or could not be finished."""
    with emulation.lock:
        for prepare in emulation.before_launch:
            prepare()
        with _on_device(emulation.emulator, request.parameters) as (args, views):
            touches: list[Touch] = []
            result = _run(
                emulation, request, args, touches if emulation.uses_cuda or views else None
            )
            found = [
                *footprints.outside_views(touches, views),
                *footprints.copies_of_unwritten(touches, emulation.emulator.memory.allocations),
            ]
    distinct = {(f.kind, f.places): replace(f, subject=result.kernel) for f in reversed(found)}
    result = replace(result, findings=(*result.findings, *reversed(distinct.values())))
    occupancy, constants = request.kernel.occupancy, request.kernel.constants
    configuration = occupancy.request.configuration or ""
    emulation.record(
        TritonLaunch(result, occupancy, configuration, constants, request.is_autotuning)
    )
    emulation.raise_for(result)


def _run(
    emulation: TritonEmulation, request: Request, args: list[Any], touches: list[Touch] | None
) -> RunResult:
    occupancy = request.kernel.occupancy
    grid = (request.programs[0] * prod(occupancy.cluster or ()), *request.programs[1:])
    try:
        return emulation.emulator.launch(
            emulation.module_of(request.kernel),
            occupancy.kernel.name,
            grid=grid,
            block=occupancy.shape,
            cluster=occupancy.cluster,
            args=args,
            dynamic_smem=occupancy.dynamic_smem or 0,
            stream=emulation.stream(request.stream) if emulation.uses_cuda else None,
            dependent=request.is_dependent,
            cooperative=request.is_cooperative or None,
            registers=occupancy.kernel.registers,
            timeout=emulation.time_left(),
            on_touches=None if touches is None else touches.extend,
        )
    except UnsupportedError as error:
        return emulation.with_own_time_limit(error.result)
    except InputError as error:
        emulation.stop("unsupported", f"the kernel's PTX cannot be read: {error}")
    except RuleError as error:
        if error.rule == "memory" or prod(grid) > MOST_BLOCKS:
            emulation.stop("limit", error.message)
        raise LaunchRefusedError(error.rule, error.message) from None


@contextmanager
def _on_device(
    device: EmulatedDevice, parameters: Sequence[Any]
) -> Iterator[tuple[list[Any], dict[Allocation, Edges]]]:
    """The device's arguments, and the bytes that they cover where that is not a whole allocation.

    NumPy arrays are attached for this launch alone.
    """
    pointers = [value for value in parameters if isinstance(value, TensorPointer)]
    known = len(device.memory.allocations)
    arrays = Arrays(device, [pointer.target for pointer in pointers], {})
    attached = list(device.memory.allocations.values())[known:]
    args, covered = list(parameters), defaultdict[Allocation, list[Edges | None]](list)
    try:
        for index, value in enumerate(parameters):
            if not isinstance(value, TensorPointer):
                continue
            args[index] = pointer = arrays.on_device(value.target, "")
            if value.tensor_map:
                args[index] = replace(value.tensor_map, address=pointer.address).encode()
            if allocation := device.memory.find(pointer.address):
                if allocation not in covered:
                    allocation.name = f"`{value.name}`"
                edges = None if value.edges is None else pointer.address + value.edges
                covered[allocation].append(edges)
        yield args, dict(_partial_views(covered))
    finally:
        for allocation in attached:
            device.free(allocation)


def _partial_views(
    covered: dict[Allocation, list[Edges | None]],
) -> Iterator[tuple[Allocation, Edges]]:
    for allocation, views in covered.items():
        if len(known := [edges for edges in views if edges is not None]) == len(views):
            edges = footprints.merged(known)
            if edges.size and edges[1] - edges[0] < allocation.size:
                yield allocation, edges
