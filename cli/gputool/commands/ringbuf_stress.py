"""`gputool ringbuf-stress`: show that the ring buffer loses nothing."""

import sys
from typing import Annotated, Literal

import typer

from gputool.terminal import options
from gputool.terminal.options import (
    amount_option,
    count_option,
    parse_size,
    size_option,
    text_option,
)
from gputool.terminal.output import printable
from gputool.terminal.progress import progress_bar
from gputool.terminal.status import ExitStatus
from gputool_core.errors import GputoolError

EXAMPLES = (
    "gputool ringbuf-stress",
    "gputool ringbuf-stress --message-size 16-4K --producers 4 --fault kill-producer",
    "gputool ringbuf-stress --api python --messages 1000000 --min-rate 200000 --json",
    "gputool ringbuf-stress --name feed --role producer",
    "gputool ringbuf-stress --mode emulated-kernel --messages 10000 --size 4K",
)

_USUAL_SIZE, _LARGEST_DEFAULT_SIZE = 1 << 20, 16 << 20
_USUAL_SECONDS, _LISTENING_SECONDS = 3.0, 60.0


def ringbuf_stress(
    size: Annotated[
        int | None,
        # Unnamed, it would be --SIZE in typer 0.27, after its metavar.
        size_option("Each producer's lane. Default: 1M, or up to 16M for big messages.", "--size"),
    ] = None,
    message_size: Annotated[
        str, text_option("SIZE|LOW-HIGH", "Fixed, or random in a range. Default: 64.")
    ] = "64",
    messages: Annotated[int | None, count_option("Stop after this many, in all.")] = None,
    duration: Annotated[
        float | None, amount_option("SECONDS", "Or after this long, start-up excluded. Default: 3.")
    ] = None,
    producers: Annotated[int | None, count_option("Each has a lane. Default: 1.")] = None,
    mode: Annotated[
        Literal["processes", "threads", "asyncio", "emulated-kernel"],
        text_option(
            "NAME",
            "processes (the default), threads, asyncio, or emulated-kernel: "
            "through a CUDA kernel that runs on the CPU.",
        ),
    ] = "processes",
    api: Annotated[
        Literal["compiled", "python", "batches"] | None,
        text_option(
            "NAME", "compiled (the default), python (write, read) or batches (write_many)."
        ),
    ] = None,
    wait: Annotated[
        Literal["spin", "sleep"] | None,
        text_option("HOW", "Only spin, or sleep at once. Default: spin briefly, then sleep."),
    ] = None,
    seed: Annotated[
        int | None, count_option("For contents, sizes and faults. Default: 0.", lowest=0)
    ] = None,
    fault: Annotated[
        Literal["kill-producer", "kill-consumer", "pause", "slow-consumer"] | None,
        text_option("NAME", "kill-producer, kill-consumer, pause or slow-consumer."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Put the ring in /dev/shm.")
    ] = None,
    role: Annotated[
        Literal["producer", "consumer"] | None,
        text_option("END", "Play only the producer or the consumer, against your program."),
    ] = None,
    min_rate: Annotated[
        float | None, amount_option("N", "Exit 1 below N messages a second.")
    ] = None,
    max_p99: Annotated[
        float | None, amount_option("MICROSECONDS", "Exit 1 if the p99 latency is higher.")
    ] = None,
    output_format: options.FormatOption = None,
    as_json: options.JsonFlag = False,
) -> ExitStatus:
    """Show that the ring buffer loses nothing, and how fast it is.

    It checks the order and every byte of each message, and exits 1 if any is lost, duplicated,
    reordered or corrupt, or if a wake-up is missed. It needs Linux.
    """
    from gputool_core.ring.atomics import require_support

    require_support()

    from gputool.views.report import show_report
    from gputool.views.ringbuf_stress.report import stress_report
    from gputool_core.ringbuf_stress.plan import StressPlan
    from gputool_core.ringbuf_stress.supervisor import run_stress

    output_format = options.chosen_format(output_format, as_json)
    if messages is not None and duration is not None:
        raise GputoolError("give --messages or --duration, not both")
    if max_p99 is not None and role == "producer":
        raise GputoolError("latency is measured at the consumer, so --max-p99 needs that end")
    if name == "":
        raise GputoolError("--name is empty; give the ring a name")
    sizes = _size_range(message_size)
    if size is None:
        size = min(max(8 * sizes[1], _USUAL_SIZE), _LARGEST_DEFAULT_SIZE)
    if duration is None:
        duration = _LISTENING_SECONDS if role == "consumer" else _USUAL_SECONDS
    plan = StressPlan(
        size=size,
        message_sizes=sizes,
        messages=messages,
        duration=duration,
        producers=producers or 1,
        mode=mode,
        api=api or ("python" if mode == "asyncio" else "compiled"),
        wait=wait,
        seed=seed or 0,
        fault=fault,
        name=name,
        role=role,
    )

    on_terminal = sys.stderr.isatty()  # Under a progress bar, rich 13 would say no.

    def invite() -> None:
        if role and on_terminal:
            sys.stderr.write(printable(f"The ring {name!r} is ready for your program.") + "\n")

    with progress_bar("Writing and checking") as progress:
        result = run_stress(plan, lambda fraction: progress(int(fraction * 1000), 1000), invite)
    checks = list(result.checks(min_rate, max_p99))
    return show_report(stress_report(result, checks), output_format)


def _size_range(text: str) -> tuple[int, int]:
    low, dash, high = text.partition("-")
    try:
        return parse_size(low), parse_size(high if dash else low)
    except typer.BadParameter:
        raise GputoolError(f"--message-size is {text!r}; write it as 64, 4K or 16-4K") from None
