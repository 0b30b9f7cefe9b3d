"""`run_kernel`: from PTX and arguments to results and findings."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from gputool_core.checks import Status
from gputool_core.devices import Device
from gputool_core.emulator import hangs
from gputool_core.emulator.arguments import MOST_BUFFER_BYTES, Buffer, bind
from gputool_core.emulator.errors import UnsupportedError
from gputool_core.emulator.execution import Execution
from gputool_core.emulator.explanation import explain
from gputool_core.emulator.launch import Launch, Shape, choose_kernel, plan_launch
from gputool_core.emulator.printf import printed
from gputool_core.emulator.profiles import line_profiles
from gputool_core.emulator.program.builder import OP_COLUMNS, Program, build_program
from gputool_core.emulator.program.decoder import Parameter
from gputool_core.emulator.program.storage import buffer_address
from gputool_core.emulator.result import Finding, RunResult, finding_line
from gputool_core.emulator.runtime import state
from gputool_core.emulator.wording import Wording, variable_name
from gputool_core.emulator.workspace import HeapFullError, heap_limit
from gputool_core.errors import RuleError, option
from gputool_core.names import short_name
from gputool_core.ptx.parser import parse_ptx
from gputool_core.ptx.syntax import PtxModule
from gputool_core.quantities import checked_integer, size_text

DEFAULT_TIMEOUT = 600.0
_MOST_VARIABLE_BYTES = 1 << 32
_GRID_BARRIER_BYTES = 64

_parse = lru_cache(maxsize=16)(parse_ptx)


@lru_cache(maxsize=64)
def _program(module: PtxModule, kernel: str, arch: int) -> Program:
    return build_program(module, module.kernels[kernel], arch)


def run_kernel(
    ptx: str | bytes | Sequence[PtxModule],
    kernel: str | None = None,
    *,
    grid: Shape,
    block: Shape | None = None,
    args: Sequence[Any] = (),
    dynamic_smem: int = 0,
    cluster: Shape | None = None,
    arch: str | Device | None = None,
    races: bool = True,
    seed: int = 0,
    cpu_threads: int | None = None,
    profile: bool = False,
    timeout: float | None = DEFAULT_TIMEOUT,
    progress: Callable[[int, int], None] | None = None,
) -> RunResult:
    """Run one launch of a kernel on the CPU, with every check.

    Args:
        ptx: Text or bytes.
        kernel: Its symbol or C++ name. It may be left out if there is only one.
        grid: In blocks, also with clusters. A shape is a number, or x, y and z.
        block: In threads. By default, what the kernel requires.
        args: For each parameter, a number, a NumPy array (a pointer to it), None, bytes, an
            ArrayArgument, a TensorMapArgument, or a tuple of those and NumPy scalars (a struct).
        dynamic_smem: Bytes for each block.
        cluster: In blocks. By default, what the kernel requires.
        arch: The GPU or architecture whose limits and sums to use. By default, the PTX's target.
        races: Whether to look for races and missing fences.
        seed: Picks the schedule. A seed always gives the same run.
        cpu_threads: The most cores to use. No result depends on it.
        profile: Whether to fill in the result's `lines`.
        timeout: Seconds, or None for no limit.
        progress: Called now and then with the blocks that are done, and the number of all.

    Returns:
        The findings and figures. The kernel's writes are in the arrays.

    Raises:
        UnsupportedError: The run reached an instruction that is not emulated, or a limit.
        RuleError: The arguments or the launch are wrong. Nothing has run.
        PtxError: The PTX cannot be read.
    """
    modules = _parse(ptx) if isinstance(ptx, str | bytes) else ptx
    if not isinstance(modules, Sequence) or not all(
        isinstance(item, PtxModule) for item in modules
    ):
        raise RuleError("ptx", f"give the PTX as text or bytes, not as {type(ptx).__name__}")
    launch = plan_launch(*choose_kernel(modules, kernel, arch), grid, block, cluster, dynamic_smem)
    seed = checked_integer("seed", seed, lowest=0, below=2**63)
    cpu_threads = None if cpu_threads is None else checked_integer("cpu_threads", cpu_threads)
    if timeout is not None and not timeout > 0:
        raise RuleError("timeout", f"the timeout is {timeout}; give a positive number of seconds")
    program = _program(launch.module, launch.kernel.name, launch.device.arch.number)
    _check_shared_memory(launch, program)
    buffers, constants = _memory(launch, program, args)
    execution = Execution(
        launch, program, buffers, constants, races, profile, seed, timeout, progress
    )
    try:
        result = _result(execution, [Wording(worker) for worker in execution.run(cpu_threads)])
    except HeapFullError:
        raise RuleError("memory", f"the kernel does not fit in {size_text(heap_limit())}") from None
    for finding in result.findings:
        if finding.status is Status.UNDECIDED:
            raise UnsupportedError("\n".join([finding_line(finding), *finding.details]), result)
    return result


def _check_shared_memory(launch: Launch, program: Program) -> None:
    static, most = program.storage.static_smem, launch.device.smem_per_block_optin
    if (
        static + launch.dynamic_smem > most
        or program.storage.dynamic_start + most > 128 * state.SHARED_LINES
    ):
        raise RuleError(
            "shared-memory",
            f"a block needs {static:,} static and {launch.dynamic_smem:,} dynamic bytes of shared "
            f"memory, and {launch.device.full_name} gives it at most {most:,}",
        )


def _memory(
    launch: Launch, program: Program, args: Sequence[Any]
) -> tuple[list[Buffer], dict[Hashable, int]]:
    """The buffers in the order of their windows, and the constants that depend on the launch."""
    barrier_window = state.FIRST_BUFFER_WINDOW + len(program.storage.windows)
    values, arrays = bind(launch.kernel.parameters, args, barrier_window + 1)
    contents = dict(zip(launch.kernel.parameters, values, strict=True)) | program.variables
    buffers = []
    for index, variable in enumerate(program.storage.windows):
        size, is_parameter = variable.size or len(contents[variable]), index < len(values)
        if size > min(_MOST_VARIABLE_BYTES, MOST_BUFFER_BYTES):
            raise RuleError(
                "memory", f"{variable.name} is over the limit of {size_text(_MOST_VARIABLE_BYTES)}"
            )
        data = np.zeros(size, np.uint8)
        data[: len(contents[variable])] = np.frombuffer(contents[variable], np.uint8)[:size]
        name = f"parameter {index}" if is_parameter else f"`{variable_name(variable.name)}`"
        is_constant = variable.space != ".global"
        buffers.append(Buffer(name, data, is_read_only=is_constant, is_constant=is_constant))
    buffers.append(Buffer("the grid's barrier", np.zeros(_GRID_BARRIER_BYTES, np.uint8)))

    shapes = {
        "ntid": launch.block,
        "nctaid": launch.grid,
        "nclusterid": launch.cluster_grid,
        "cluster_nctaid": launch.cluster,
    }
    constants: dict[Hashable, int] = {
        f"%{name}.{axis}": size
        for name, shape in shapes.items()
        for axis, size in zip("xyz", shape, strict=True)
    }
    constants |= {
        "%cluster_nctarank": prod(launch.cluster),
        "%is_explicit_cluster": launch.is_clustered,
        "%nwarpid": launch.device.max_warps_per_sm,
        "%nsmid": launch.device.sm_count or 1,
        "%gridid": 1,
        "%dynamic_smem_size": launch.dynamic_smem,
        "%total_smem_size": program.storage.static_smem + launch.dynamic_smem,
        "%envreg1": buffer_address(barrier_window) >> 32,
        "%envreg2": 0,
    }
    for key in program.storage.constants:
        if isinstance(key, Parameter):
            constants[key] = int.from_bytes(
                contents[key.variable][key.offset :][: key.size], "little"
            )
    return [*buffers, *arrays], constants


def _ending(execution: Execution, wording: Wording) -> Finding | None:
    """Why a machine did not finish, unless one of its records says."""
    machine, launch = wording.machine, execution.launch
    if machine.status == state.RUNNING:
        way_out = f"raise {option('timeout')}, or run a smaller case"
        return hangs.unfinished(
            wording, f"the kernel did not finish in {execution.timeout:g} s; {way_out}"
        )
    if machine.status == state.FULL:
        way_out = "run a smaller case" + ", or turn the race check off" * execution.races
        return hangs.unfinished(
            wording, f"the run needs over {size_text(heap_limit())} of memory; {way_out}"
        )
    if machine.status != state.DEADLOCKED:
        return None
    if (
        machine.link
        or machine.next_cluster == machine.end_cluster
        or machine.running_count < machine.most_clusters
    ):
        return hangs.deadlock(wording, None)
    blocks = machine.running_count * machine.cluster_blocks
    note = (
        f"{launch.device.full_name} with {launch.device.sm_count} SMs holds {blocks:,} of the "
        f"{prod(launch.grid):,} blocks at once, and the rest cannot start"
    )
    finding = hangs.deadlock(wording, note)
    # With only an estimate of its registers, more blocks might fit.
    return finding if execution.residency[1] else replace(finding, status=Status.UNDECIDED)


def _result(execution: Execution, wordings: list[Wording]) -> RunResult:
    launch, workspaces = execution.launch, [wording.workspace for wording in wordings]
    findings, unconfirmed = explain(wordings)
    output, misprints = printed(wordings[0])
    endings = (_ending(execution, wording) for wording in wordings)
    findings += [*misprints, *[ending for ending in endings if ending][:1]]
    counted = np.array([origin.is_first for origin in execution.program.origins])
    instructions = sum(
        int(space.ops[counted, OP_COLUMNS["executed"]].sum()) for space in workspaces
    )
    lines = None
    if execution.profiles:
        costs = [wording.worker.bank_costs for wording in wordings]
        lines = line_profiles(workspaces, costs, lambda index: wordings[0].locations(index)[0])
    name = short_name(launch.kernel.name)
    return RunResult(
        name,
        launch.device.full_name,
        launch.grid,
        launch.block,
        execution.races,
        tuple(replace(finding, subject=name) for finding in findings),
        instructions,
        output,
        tuple(unconfirmed),
        lines,
        {
            buffer.argument: int(np.count_nonzero(buffer.shadow))
            for buffer in execution.buffers
            if buffer.argument is not None and buffer.shadow is not None
        },
        finished=all(wording.machine.status == state.FINISHED for wording in wordings),
    )
