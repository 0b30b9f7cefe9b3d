"""Every kind of finding. Suppression files may name these, and SARIF describes them."""

from gputool_core.checks import Rule

KINDS = {
    "out-of-bounds": Rule(
        "Access out of bounds",
        "An access leaves its allocation, shared array or stack frame.",
        "Guard the access with the array's length, and check the launch's sizes and the index's "
        "width.",
    ),
    "misaligned": Rule(
        "Misaligned access",
        "An address is not a multiple of the access's size, which faults on a GPU.",
        "Align the array and its rows, or use narrower accesses.",
    ),
    "uninitialized": Rule(
        "Use of unwritten data",
        "Bits that nothing wrote reach a result, an address or a branch.",
        "Write the memory or the variable before it is read, or mask the read.",
    ),
    "race": Rule(
        "Data race",
        "Two accesses overlap, one of them writes, and nothing orders them.",
        "Order them with a barrier, or with a release and an acquire, or make both atomic.",
    ),
    "missing-fence": Rule(
        "Missing fence",
        "Data is handed on without the fence that makes it visible to its reader.",
        "Add the fence or the acquire that the message names.",
    ),
    "barrier-misuse": Rule(
        "Misused barrier",
        "Threads meet at different barriers, or a barrier has a wrong count, mask or state.",
        "Have every thread that the barrier counts reach the same one, equally often.",
    ),
    "deadlock": Rule(
        "The kernel hangs",
        "No thread can go on, as each waits for something that will not happen.",
        "The message says who waits for what. Supply the missing arrival, bytes or store.",
    ),
    "trap": Rule(
        "Trap or failed assertion",
        "A thread ran `trap`, or its assertion failed, which ends the kernel.",
        "Check the asserted condition against the launch's arguments.",
    ),
    "tma-fault": Rule(
        "Faulty TMA copy",
        "A bulk or tensor copy breaks a rule that the GPU enforces.",
        "The message names the rule. `gputool tma-check` tests a tensor map on its own.",
    ),
    "tensor-memory": Rule(
        "Misused tensor memory",
        "Tensor memory is used outside its allocation or kept at the exit, or a tcgen05 "
        "instruction has operands that the ISA rules out.",
        "Keep to the allocated columns, and free them once every use has completed.",
    ),
    "bad-operand": Rule(
        "Undefined operand",
        "An MMA has sparsity metadata or a selector for which the ISA leaves its result undefined.",
        "The message names the value. Use one of those that the ISA lists.",
    ),
    "bad-free": Rule(
        "Bad free",
        "Memory is freed twice, by the wrong call, or through a pointer that no call returned.",
        "Free each allocation once, with the call that goes with the one that made it.",
    ),
    "failed-launch": Rule(
        "Failed launch",
        "CUDA refuses a launch, so the kernel does not run. It is an error if the program never "
        "reads the error, and else a warning.",
        "Make the change that the message names, and check cudaGetLastError() after each launch.",
    ),
    "api-error": Rule(
        "Failed CUDA call",
        "A call returns an error, or is given an argument that is probably not meant.",
        "The message names the argument. Suppress it if the program expects the error.",
    ),
    "bank-conflicts": Rule(
        "Too many bank conflicts",
        "One warp's access to shared memory has more conflicts than the gate allows.",
        "Pad the rows, or swizzle them.",
    ),
    "schedule-dependent": Rule(
        "The result depends on the schedule",
        "An array ends with other values when warps and blocks run in another order.",
        "That is expected of floating-point atomics and of queues. Otherwise, look for a race.",
    ),
    "expect": Rule(
        "Unexpected result",
        "An array does not end with the expected values.",
        "Mend the kernel, or the expected file or its tolerances.",
    ),
    "unsupported": Rule(
        "Not emulated",
        "The kernel reached something that gputool does not emulate, so the rest is unchecked.",
        "Check this kernel on a GPU, or with an input that avoids that path.",
    ),
    "limit": Rule(
        "The run reached a limit",
        "The run ran out of time or memory, so the rest of the kernel is unchecked.",
        "Run a smaller case, or raise the limit that the message names.",
    ),
    "unfinished": Rule(
        "A suppressed error stopped the launch",
        "The kernel cannot go on past this error, so the rest of it is unchecked.",
        "Mend the error, or check the rest with an input that avoids it.",
    ),
}

# Waiving these would pass what was never checked, or a result that is known to be wrong.
NEVER_SUPPRESSED = ("expect", "unsupported", "limit", "unfinished")
