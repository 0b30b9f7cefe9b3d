"""The options that describe a convolution's geometry."""

import re
from collections.abc import Sequence
from typing import Annotated

import typer

from gputool.terminal.options import Text, parse_shape
from gputool_core.convolution import ConvolutionParams
from gputool_core.errors import GputoolError

_PADDING = re.compile(r"-?[0-9]{1,9}(:-?[0-9]{1,9})?")

StepOption = Annotated[Text, typer.Option(metavar="N", help="One number, or HxW. Default: 1.")]
PaddingOption = Annotated[
    Text,
    typer.Option(metavar="N", help="One number, or HxW; each may be BEFORE:AFTER. Default: 0."),
]


def parse_convolution(
    kernel_size: Sequence[int], stride: Text, padding: Text, dilation: Text
) -> ConvolutionParams:
    """Each of the three is one number, or one for each axis as HxW."""
    ends = [axis.split(":") for axis in ("0" if padding is None else padding).split("x")]
    if len(ends) > 3 or not all(_PADDING.fullmatch(":".join(axis)) for axis in ends):
        raise GputoolError(f"--padding {padding!r} is not a padding; write it as 1, 1x0 or 0:1")
    return ConvolutionParams(
        kernel_size,
        parse_shape("1" if stride is None else stride, "--conv-stride", 3),
        [int(axis[0]) for axis in ends],
        parse_shape("1" if dilation is None else dilation, "--dilation", 3),
        padding_after=[int(axis[-1]) for axis in ends],
    )
