"""What each architecture's TMA lacks, and Blackwell's fault on small tensors."""

from collections.abc import Iterator

from gputool_core.devices import Device
from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.encoding import LARGE_BYTES
from gputool_core.tensormap.findings import Finding, error, warning

_HOPPER, _BLACKWELL = 9, 10  # Major versions.

# ptxas assembles these for any target with a major version of 10 or 11, and none for sm_90.
_ON_SM_120 = {"gather4", "im2col_wide", "packed types", "atom swizzles"}


def check_architecture(
    descriptor: Descriptor, device: Device, uses_rows: bool = False, store: bool = False
) -> Iterator[Finding]:
    """Yield an error for each feature of the copy that the device lacks."""
    major = device.arch.major
    if major < _HOPPER:
        yield error("architecture", f"{device.name} has no TMA", "use sm_90 or later, or cp.async")
        return
    features = {  # Whether the copy uses it, and what to do without it.
        "gather4": (uses_rows and not store, "load each row on its own"),
        "scatter4": (uses_rows and store, "store each row on its own"),
        "im2col_wide": (descriptor.mode == "im2col_wide", "use the im2col mode"),
        "im2col_wide128": (descriptor.mode == "im2col_wide128", "use the im2col mode"),
        "packed types": ("_align" in descriptor.dtype, "move their bytes as u8"),
        "atom swizzles": ("_atom" in descriptor.swizzle, "use the 128B swizzle"),
    }
    for name, (is_used, alternative) in features.items():
        if is_used and (major == _HOPPER or (major >= 12 and name not in _ON_SM_120)):
            others = "sm_100 or later" if name in _ON_SM_120 else "sm_100 to sm_110"
            yield error(
                "architecture", f"{device.name} has no {name}", f"{alternative}, or run on {others}"
            )


def check_small_tensor(
    descriptor: Descriptor, device: Device | None, large_bit: bool | None
) -> Iterator[Finding]:
    """Blackwell may fault if bit 85 is set for a small tensor; `large_bit` is None if unknown.

    NVIDIA's release notes for driver 595.71.05 say that drivers set it for some that are not dense.
    """
    span, dense_bytes = descriptor.tensor_bytes, descriptor.dense_bytes
    if span >= LARGE_BYTES or large_bit is False or (device and device.arch.major < _BLACKWELL):
        return
    # Driver 580 was seen to go by the count of elements. Other cases need a Blackwell to matter.
    if not (large_bit or dense_bytes >= LARGE_BYTES or (device and dense_bytes != span)):
        return
    cause = "the descriptor has bit 85 set" if large_bit else "drivers up to 595 may set bit 85"
    report = error if large_bit and device else warning
    yield report(
        "small-tensor",
        f"the tensor spans {span} bytes, under 128 KiB, and {cause}, which marks a larger one: "
        "on Blackwell, copies then fault now and then with an illegal address",
        "clear the bit after encoding, as in ((uint64_t*)&map)[1] &= ~(1ull << 21), or give the "
        "tensor an allocation of 128 KiB",
    )
