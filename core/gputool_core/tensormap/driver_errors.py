"""The errors that `cuTensorMapEncode*` is seen to return, and what to do about each."""

from gputool_core.tensormap.descriptor import Descriptor
from gputool_core.tensormap.findings import Finding, warning

INVALID_VALUE = 1

# CUresult's names, without CUDA_ERROR_. A kernel's fault is returned by every later call.
KERNEL_FAULTS = {
    214: "ECC_UNCORRECTABLE",
    700: "ILLEGAL_ADDRESS",
    702: "LAUNCH_TIMEOUT",
    710: "ASSERT",
    714: "HARDWARE_STACK_ERROR",
    715: "ILLEGAL_INSTRUCTION",
    716: "MISALIGNED_ADDRESS",
    717: "INVALID_ADDRESS_SPACE",
    718: "INVALID_PC",
    719: "LAUNCH_FAILED",
}
_NO_CONTEXT = "make a context current on this thread first, as cudaSetDevice does"
_OLD_DRIVER = "use a driver for CUDA 12 or later, whose library matches its kernel module"
OTHER_ERRORS = {
    INVALID_VALUE: ("INVALID_VALUE", "check that the address is device memory"),
    2: ("OUT_OF_MEMORY", "free some device memory"),
    3: ("NOT_INITIALIZED", _NO_CONTEXT),
    4: ("DEINITIALIZED", "encode it before the process starts to exit"),
    201: ("INVALID_CONTEXT", _NO_CONTEXT),
    500: ("NOT_FOUND", _OLD_DRIVER),
    709: ("CONTEXT_IS_DESTROYED", _NO_CONTEXT),
    801: ("NOT_SUPPORTED", "run on a GPU with TMA: sm_90 or later"),
    803: ("SYSTEM_DRIVER_MISMATCH", _OLD_DRIVER),
    999: ("UNKNOWN", "look in the system log for an Xid error, and check the driver's version"),
}
# Words of cuGetErrorString's text, which TensorRT-LLM prints in place of the number.
CODES_BY_TEXT = {
    "invalid argument": INVALID_VALUE,
    "initialization error": 3,
    "invalid device context": 201,
    "illegal memory access": 700,
    "device-side assert": 710,
    "illegal instruction": 715,
    "misaligned address": 716,
    "unspecified launch failure": 719,
    "not supported": 801,
}


def explain_driver_error(code: int, descriptor: Descriptor) -> Finding:
    """For an error that no broken rule explains."""
    name, fix = OTHER_ERRORS.get(code, ("", "look that CUresult up in cuda.h"))
    cause = "which is not about the descriptor"
    if code in KERNEL_FAULTS:
        name, cause = KERNEL_FAULTS[code], "which an earlier kernel left behind"
        fix = "find that kernel with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer"
    elif code == INVALID_VALUE:
        cause = "but the descriptor breaks no known rule"
        fix += ", and that the driver knows every enum used"
        if not descriptor.address:
            fix = "check the address, 0, which drivers 580 and 610 take and older ones may not"
    named = f" (CUDA_ERROR_{name})" if name else ""
    return warning("driver-error", f"the driver returned error {code}{named}, {cause}", fix)
