"""How a call ends if it does not succeed: in one of CUDA's errors, or in gputool's refusal."""

from enum import Enum, IntEnum, auto
from typing import Self

from gputool_core.errors import GputoolError


class Code(IntEnum):
    """`cudaError_t`, without its prefix. The driver has the same numbers, but for a few."""

    text: str  # Programs print these, and some tests compare them.
    driver_name: str  # Of the `CUresult` that the driver gives for it.

    def __new__(cls, number: int, text: str = "", driver_name: str = "") -> Self:
        member = int.__new__(cls, number)
        member._value_, member.text, member.driver_name = number, text, driver_name
        return member

    Success = 0, "no error", "SUCCESS"
    InvalidValue = 1, "invalid argument", "INVALID_VALUE"
    MemoryAllocation = 2, "out of memory", "OUT_OF_MEMORY"
    InitializationError = 3, "initialization error", "NOT_INITIALIZED"
    CudartUnloading = 4, "driver shutting down", "DEINITIALIZED"
    InvalidConfiguration = 9, "invalid configuration argument", "INVALID_VALUE"
    InvalidPitchValue = 12, "invalid pitch argument", "INVALID_VALUE"
    InvalidSymbol = 13, "invalid device symbol", "NOT_FOUND"
    InvalidChannelDescriptor = 20, "invalid channel descriptor", "INVALID_VALUE"
    InvalidMemcpyDirection = 21, "invalid copy direction for memcpy", "INVALID_VALUE"
    InvalidFilterSetting = 26, "linear filtering not supported for non-float type", "INVALID_VALUE"
    MissingConfiguration = 52, "__global__ function call is not configured", "INVALID_VALUE"
    InvalidDeviceFunction = 98, "invalid device function", "INVALID_HANDLE"
    NoDevice = 100, "no CUDA-capable device is detected", "NO_DEVICE"
    InvalidDevice = 101, "invalid device ordinal", "INVALID_DEVICE"
    InvalidKernelImage = 200, "device kernel image is invalid", "INVALID_IMAGE"
    DeviceUninitialized = 201, "invalid device context", "INVALID_CONTEXT"
    NoKernelImageForDevice = (
        209,
        "no kernel image is available for execution on the device",
        "NO_BINARY_FOR_GPU",
    )
    UnsupportedLimit = 215, "limit is not supported on this architecture", "UNSUPPORTED_LIMIT"
    InvalidPtx = 218, "a PTX JIT compilation failed", "INVALID_PTX"
    FileNotFound = 301, "file not found", "FILE_NOT_FOUND"
    InvalidResourceHandle = 400, "invalid resource handle", "INVALID_HANDLE"
    IllegalState = 401, "the operation cannot be performed in the present state", "ILLEGAL_STATE"
    SymbolNotFound = 500, "named symbol not found", "NOT_FOUND"
    NotReady = 600, "device not ready", "NOT_READY"
    IllegalAddress = 700, "an illegal memory access was encountered", "ILLEGAL_ADDRESS"
    LaunchOutOfResources = 701, "too many resources requested for launch", "LAUNCH_OUT_OF_RESOURCES"
    LaunchTimeout = 702, "the launch timed out and was terminated", "LAUNCH_TIMEOUT"
    Assert = 710, "device-side assert triggered", "ASSERT"
    HostMemoryAlreadyRegistered = (
        712,
        "part or all of the requested memory range is already mapped",
        "HOST_MEMORY_ALREADY_REGISTERED",
    )
    HostMemoryNotRegistered = (
        713,
        "pointer does not correspond to a registered memory region",
        "HOST_MEMORY_NOT_REGISTERED",
    )
    MisalignedAddress = 716, "misaligned address", "MISALIGNED_ADDRESS"
    LaunchFailure = 719, "unspecified launch failure", "LAUNCH_FAILED"
    CooperativeLaunchTooLarge = (
        720,
        "too many blocks in cooperative launch",
        "COOPERATIVE_LAUNCH_TOO_LARGE",
    )
    NotPermitted = 800, "operation not permitted", "NOT_PERMITTED"
    NotSupported = 801, "operation not supported", "NOT_SUPPORTED"
    StreamCaptureUnsupported = (
        900,
        "operation not permitted when stream is capturing",
        "STREAM_CAPTURE_UNSUPPORTED",
    )
    StreamCaptureInvalidated = 901, "an error ended the capture", "STREAM_CAPTURE_INVALIDATED"
    StreamCaptureMerge = 902, "two captures would be merged", "STREAM_CAPTURE_MERGE"
    StreamCaptureUnmatched = 903, "another stream began the capture", "STREAM_CAPTURE_UNMATCHED"
    StreamCaptureUnjoined = 904, "capturing stream has unjoined work", "STREAM_CAPTURE_UNJOINED"
    StreamCaptureIsolation = 905, "a dependency leaves the capture", "STREAM_CAPTURE_ISOLATION"
    StreamCaptureImplicit = (
        906,
        "the legacy stream would depend on a capturing stream",
        "STREAM_CAPTURE_IMPLICIT",
    )
    CapturedEvent = 907, "the event was recorded in a capture", "CAPTURED_EVENT"
    GraphExecUpdateFailure = 910, "the graph was not updated", "GRAPH_EXEC_UPDATE_FAILURE"
    InvalidClusterSize = 912, "invalid cluster size", "INVALID_CLUSTER_SIZE"
    Unknown = 999, "unknown error", "UNKNOWN"

    @property
    def runtime_name(self) -> str:
        return f"cudaError{self.name}" if self else "cudaSuccess"

    @property
    def in_driver(self) -> "Code":
        return next(code for code in _IN_DRIVER if code.driver_name == self.driver_name)

    @property
    def full_driver_name(self) -> str:
        return f"CUDA_ERROR_{self.driver_name}" if self else "CUDA_SUCCESS"


_IN_DRIVER = [code for code in Code if not Code.InvalidConfiguration <= code < Code.NoDevice]


class Harm(Enum):
    """What a failed call counts as."""

    WARNING = auto()
    IF_UNREAD = auto()  # An error only if the program is never told, as of a `<<<...>>>` launch.
    ERROR = auto()  # Memory is misused.


class CudaError(GputoolError):
    """The call fails, as it would on a GPU. The message says why, and does not name the call.

    With no message it is no finding: it answers a question, or repeats what has been reported.
    """

    kernel: str | None = None  # The one whose launch this is.

    def __init__(
        self,
        code: Code,
        message: str = "",
        fix: str | None = None,
        *,
        kind: str = "api-error",
        harm: Harm = Harm.IF_UNREAD,
    ) -> None:
        super().__init__(message)
        self.code, self.message, self.fix, self.kind = code, message, fix, kind
        self.harm = harm


def invalid(message: str, fix: str | None = None) -> CudaError:
    return CudaError(Code.InvalidValue, message, fix)


def memory_error(kind: str, message: str, fix: str | None = None) -> CudaError:
    return CudaError(Code.InvalidValue, message, fix, kind=kind, harm=Harm.ERROR)


class RefusalError(GputoolError):
    """gputool cannot do what a GPU would. The process ends, since the rest would be false."""

    def __init__(self, message: str, fix: str | None = None, *, kind: str = "unsupported") -> None:
        super().__init__(message)
        self.message, self.fix, self.kind = message, fix, kind


def out_of_memory() -> RefusalError:
    return RefusalError("gputool ran out of memory", "run a smaller case", kind="limit")
