"""The options that describe a convolution's geometry."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from gputool.terminal.options import parse_shape
from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import GputoolError

StepOption = Annotated[
    str | None, typer.Option(metavar="N", help="One number, or HxW. Default: 1.")
]
PaddingOption = Annotated[
    str | None, typer.Option(metavar="N", help="One number, or HxW. Default: 0.")
]


def parse_convolution(
    kernel_size: Sequence[int], stride: str | None, padding: str | None, dilation: str | None
) -> ConvolutionParams:
    """Each of the three is one number, or one for each axis as HxW."""
    if padding is not None and not re.fullmatch(r"-?[0-9]{1,9}(x-?[0-9]{1,9}){0,2}", padding):
        raise GputoolError(f"--padding {padding!r} is not a padding; write it as 1 or 1x0")
    return ConvolutionParams(
        kernel_size,
        parse_shape("1" if stride is None else stride, "--conv-stride", 3),
        [int(pixels) for pixels in (padding or "0").split("x")],
        parse_shape("1" if dilation is None else dilation, "--dilation", 3),
    )
