"""A kernel's producer, one call at a time. What would be a race on a GPU raises Hazard here."""

import itertools
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import RuleError
from gputool_core.pipeline.feed import Window, tma_feed
from gputool_core.quantities import checked_integer, shape_text
from gputool_core.stage.config import StageMemoryConfig, one_of
from gputool_core.stage.memory import StridedStageMemory, allocation_of, checked_config
from gputool_core.stage.placement import Placement
from gputool_core.swizzle import LINE_BYTES
from gputool_core.tensormap.arrays import array_fields
from gputool_core.tensormap.copy_rules import COORDINATE_LIMIT
from gputool_core.tensormap.tensor_map import TensorMap
from gputool_core.tma.barrier import MBarrier, Transfer, advice_for, issue
from gputool_core.tma.copies import check_loads
from gputool_core.tma.faults import Hazard
from gputool_core.tma.load_kernels import load_each
from gputool_core.tma.plan import plan_for

_NUMBERS = itertools.count(1)  # They tell apart, in hazards, readers that were given no name.


class _State(Enum):
    NEVER_FILLED = auto()
    IN_FLIGHT = auto()
    IN_USE = auto()
    RELEASED = auto()


class _Slot:
    """One stage of a reader, and whether the producer or the consumer may use it."""

    def __init__(self, name: str, memory: StridedStageMemory, size: int) -> None:
        self.name, self.memory, self.size = name, memory, size
        self.state = _State.NEVER_FILLED
        self.barrier: MBarrier | None = None
        self.allocation = allocation_of(memory)
        self.allocation.guard = self.check_in_use

    def check_in_use(self, verb: str = "read") -> None:
        if self.state is _State.RELEASED and verb == "released":
            raise Hazard("late_read", f"{self.name} was released twice; release it once per fill")
        if self.state is _State.RELEASED:
            raise Hazard(
                "late_read",
                f"{self.name} was {verb} after its release, when a copy may be overwriting its "
                f"{self.size} bytes; release it only after the last read",
            )
        if self.state is not _State.IN_USE:
            raise Hazard("early_read", f"{self.name} was {verb} too early: {self._progress()}")

    def check_empty(self) -> None:
        self.allocation.check_alive()
        if self.state is _State.IN_FLIGHT:
            raise Hazard("early_refill", f"{self.name} was refilled too early: {self._progress()}")
        if self.state is _State.IN_USE:
            raise Hazard(
                "early_refill",
                f"{self.name} was refilled while its {self.size} bytes are still in use; call "
                "release() after the last read",
            )

    def _progress(self) -> str:
        if self.barrier is None:
            return f"0 of its {self.size} bytes have landed, as it was never filled"
        return (
            f"its {self.size} bytes are in flight, and its barrier still expects "
            f"{self.barrier.tx}; {advice_for(self.barrier)}"
        )


class _Reader:
    def __init__(
        self,
        tensor: NDArray[Any],
        config: StageMemoryConfig,
        offsets: tuple[int, int],
        *,
        window: Window | None,
        operand: str,
        dtype: str | None,
        padded_channels: int | None,
        name: str | None,
    ) -> None:
        fields = array_fields(tensor, dtype)
        if fields["dims"][:1] != tensor.shape[-1:]:
            raise RuleError("dtype", f"{dtype} is packed; stage its bytes, as u8")
        if tensor.ndim < 2:
            raise RuleError("array", f"the tensor has {tensor.ndim} axes; give 2 or more")
        layout, kind = ("im2col", "im2col") if window else ("tma", "tiled")
        one_buffer = replace(checked_config(config), num_stages=1)
        placement = Placement(one_buffer, layout, tensor.itemsize)
        self._feed = tma_feed(fields, placement, window, padded_channels)
        # A view with padded rows is read in place, from its first byte to its last.
        span = self.tensor_map.tensor_bytes
        self._tensor = as_strided(np.asarray(tensor).view(np.uint8), (span,), (1,))
        self._k_axis = ("right", "left").index(one_of("operand", operand, ("left", "right")))
        self._offsets = self._checked(*offsets)
        name = name or f"reader {next(_NUMBERS)} ({kind}, {operand}, of {shape_text(tensor.shape)})"
        self._slots = [
            _Slot(
                f"stage {index} of {name}",
                StridedStageMemory(one_buffer, tensor.dtype, layout, LINE_BYTES),
                self.expect_tx,
            )
            for index in range(checked_integer("num_stages", config.num_stages, below=1025))
        ]

    @property
    def tensor_map(self) -> TensorMap:
        assert isinstance(self._feed.descriptor, TensorMap)
        return self._feed.descriptor

    @property
    def expect_tx(self) -> int:
        """The bytes that one `fill_stage` credits to its barrier."""
        return self._feed.placement.data_bytes

    @property
    def padded_channels(self) -> int:
        """The channels of each tap, with the zeros that make them whole boxes."""
        return self._feed.padded_channels

    @property
    def shape(self) -> tuple[int, int]:
        """The operand's rows and columns, padded channels included. Beyond them it reads zero."""
        return self._feed.shape

    def fill_stage(self, barrier: MBarrier, stage_index: int) -> None:
        """Start copying the current view to a stage. It neither arrives nor expects."""
        slot = self._slot(stage_index)
        if not isinstance(barrier, MBarrier):
            raise RuleError("barrier", f"got {type(barrier).__name__}; give an MBarrier")
        slot.check_empty()
        copies, shared = self._feed.copies(*self._offsets), slot.allocation.raw
        check_loads(self.tensor_map, copies, self._tensor.size, shared.size)

        def land() -> None:
            slot.allocation.check_alive()
            load_each(plan_for(self.tensor_map).words, copies, self._tensor, shared)
            slot.state = _State.IN_USE

        issue(barrier, Transfer(slot.name, self.expect_tx, land))
        slot.state, slot.barrier = _State.IN_FLIGHT, barrier

    def advance_view(self, k_offset: int) -> None:
        """Move along K: across a left operand, or down a right one."""
        offsets = list(self._offsets)
        offsets[self._k_axis] += checked_integer(
            "k_offset", k_offset, lowest=-offsets[self._k_axis]
        )
        self._offsets = self._checked(*offsets)

    def stage(self, stage_index: int) -> StridedStageMemory:
        """A stage's memory. It may be read from the wait that its fill passes until its release."""
        return self._slot(stage_index).memory

    def release(self, stage_index: int) -> None:
        """Say that a stage was read for the last time, so that it may be filled again."""
        slot = self._slot(stage_index)
        slot.check_in_use("released")
        slot.state = _State.RELEASED

    def _slot(self, index: int) -> _Slot:
        return self._slots[checked_integer("stage_index", index, lowest=0, below=len(self._slots))]

    def _checked(self, row: int, column: int) -> tuple[int, int]:
        offsets = (
            checked_integer("x_offset", row, lowest=0, below=COORDINATE_LIMIT),
            checked_integer("y_offset", column, lowest=0, below=COORDINATE_LIMIT),
        )
        place, box = self._feed.placement.oriented(offsets)[1], self._feed.placement.strip
        if self._feed.taps and place % box:
            raise RuleError(
                "view-offset",
                f"the view starts {place} elements along the taps, and a box of {box} channels "
                f"may not straddle two; use a multiple of {box}",
            )
        return offsets


class TmaIm2colGlobalReader(_Reader):
    """Stages a convolution's im2col matrix, a row for each pixel, without ever building it.

    `tensor` is channels-last: the input, or for `data-grad` the output's gradient. The view starts
    at row `x_offset` and column `y_offset`. For `weight-grad` this is the right operand.
    A strided `data-grad` takes a reader for each of `params.data_gradient_phases(image_shape)`.
    `padded_channels` is each tap's width. Raises TensorMapError if TMA cannot describe the tensor.
    """

    def __init__(
        self,
        tensor: NDArray[Any],
        params: ConvolutionParams,
        config: StageMemoryConfig,
        x_offset: int = 0,
        y_offset: int = 0,
        *,
        operation: str = "forward",
        dtype: str | None = None,
        padded_channels: int | None = None,
        name: str | None = None,
    ) -> None:
        if not isinstance(params, ConvolutionParams):
            raise RuleError("convolution", f"got {type(params).__name__}; give ConvolutionParams")
        if not checked_config(config).is_row_major:
            raise RuleError("matrix_layout", "an im2col copy writes a row for each pixel; use row")
        super().__init__(
            tensor,
            config,
            (x_offset, y_offset),
            window=Window.for_operation(params, operation),
            operand="right" if operation == "weight-grad" else "left",
            dtype=dtype,
            padded_channels=padded_channels,
            name=name,
        )


class TmaTiledGlobalReader(_Reader):
    """Stages a matrix, or a bank of channels-last filters, as the left or the right operand.

    `tensor` is as stored: its first axis counts the rows of a row-major operand, or the columns of
    a column-major one. The view starts at the operand's row `x_offset` and column `y_offset`.
    """

    def __init__(
        self,
        tensor: NDArray[Any],
        config: StageMemoryConfig,
        x_offset: int = 0,
        y_offset: int = 0,
        *,
        operand: str = "left",
        dtype: str | None = None,
        padded_channels: int | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            tensor,
            config,
            (x_offset, y_offset),
            window=None,
            operand=operand,
            dtype=dtype,
            padded_channels=padded_channels,
            name=name,
        )
