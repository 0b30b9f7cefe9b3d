"""What kind of machine operation each PTX instruction becomes."""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto
from functools import lru_cache

Words = tuple[int, ...]  # Each number names one 32-bit value, or one predicate.
THROUGH_POINTER = "*"  # The callee of an indirect call; no function can have this name.
# Memory orders operations as a rewritten register does, so each space gets a word of its own.
GLOBAL, SHARED, LOCAL, WARP = -1, -2, -3, -4


class Kind(IntEnum):
    INDEXING = auto()  # Integer arithmetic of one instruction: cheap enough to do again.
    MULTIPLYING = auto()  # The same of two or three: high halves and 64-bit products.
    OTHER_INTEGER = auto()  # Uniform registers take it too, but it is not done again.
    SHORT_MIN_MAX = auto()  # Of 16-bit integers.
    THREAD_INDEX = auto()
    CONSTANT_LOAD = auto()
    COPY = auto()
    ARITHMETIC = auto()
    TRANSCENDENTAL = auto()
    INTEGER_DIVISION = auto()
    MATRIX = auto()
    GLOBAL_LOAD = auto()
    READ_ONLY_LOAD = auto()
    TEXTURE_LOAD = auto()
    SHARED_LOAD = auto()
    GLOBAL_STORE = auto()  # Also atomics and volatile loads, which keep their order too.
    SHARED_STORE = auto()
    SHUFFLE = auto()
    VOTE = auto()  # Also a warp's reduction: all who take part get the same answer.
    FENCE = auto()
    CALL = auto()
    # ptxas expands these into calls of its own subroutines.
    FLOAT_ROUTINE = auto()  # Division, reciprocal and square root.
    WIDE_ROUTINE = auto()  # The last two in f64.
    DOUBLE_DIVISION = auto()
    LONG_DIVISION = auto()  # Of 64-bit integers.


GLOBAL_LOADS = frozenset({Kind.GLOBAL_LOAD, Kind.READ_ONLY_LOAD, Kind.TEXTURE_LOAD})
ACROSS_THREADS = frozenset({Kind.SHUFFLE, Kind.VOTE, Kind.FENCE, Kind.MATRIX})
CALLS = frozenset(
    {Kind.CALL, Kind.FLOAT_ROUTINE, Kind.WIDE_ROUTINE, Kind.DOUBLE_DIVISION, Kind.LONG_DIVISION}
)
WITH_EFFECTS = ACROSS_THREADS | {Kind.GLOBAL_STORE, Kind.SHARED_STORE, Kind.CALL}


class Fold(Enum):
    """How an instruction's result may do without registers of its own."""

    NEVER = auto()
    SAME = auto()  # It is its input, or a modifier on its users' operands.
    LOW_WORD = auto()
    SIGN_EXTENDED = auto()  # Only its high word is new.
    SCALE = auto()  # Into the addition that makes an address of it.
    OFFSET = auto()  # Into the loads and stores that it addresses.


@dataclass(slots=True, eq=False)
class Operation:
    kind: Kind
    reads: Words
    writes: Words
    tests: Words = ()  # The predicates that it reads and sets: they order it, but fill no register.
    sets: Words = ()
    sets_carry: bool = False
    adds_constant: bool = False
    spaces: Words = ()  # The memory that it may read or write.
    callee: str = ""
    temporaries: int = 0  # The words that its machine instructions pass to one another.
    elements_per_word: int = 1  # More for a load of a vector of bytes or shorts.
    low_reads: Words | None = None  # All that it reads if only its low word is wanted.


_INTEGERS = frozenset(
    {"pred", *(f"{letter}{bits}" for letter in "sub" for bits in (8, 16, 32, 64))}
)
_INDEXING = frozenset(
    {"add", "sub", "mul", "mad", "shl", "shr", "shf", "and", "or", "xor", "bfe", "prmt", "selp"}
)
_OTHER_INTEGER = frozenset(
    {"setp", "min", "max", "abs", "popc", "clz", "brev", "bfind", "bfi", "lop3"}
)
_STORES = frozenset({"st", "atom", "red", "cp", "stmatrix", "sust", "sured"})
_FRAGMENT_WORDS = {
    "m16n16k16": {"a": 4, "b": 4},
    "m32n8k16": {"a": 8, "b": 2},
    "m8n32k16": {"a": 2, "b": 8},
}
_BY_OPCODE = {
    "call": Kind.CALL,
    **dict.fromkeys(("bar", "barrier", "membar", "fence", "mbarrier"), Kind.FENCE),
    **dict.fromkeys(("shfl", "match"), Kind.SHUFFLE),
    **dict.fromkeys(("vote", "redux"), Kind.VOTE),
    **dict.fromkeys(("tex", "tld4"), Kind.TEXTURE_LOAD),
    **dict.fromkeys(("mma", "wmma", "wgmma"), Kind.MATRIX),
    **dict.fromkeys(("ex2", "lg2", "sin", "cos", "tanh"), Kind.TRANSCENDENTAL),
}


@lru_cache(maxsize=4096)
def classify(opcode: str, modifiers: tuple[str, ...], in_kernel: bool) -> tuple[Kind, Fold]:
    data_type = modifiers[-1] if modifiers else ""
    if kind := _access(opcode, modifiers, in_kernel) or _BY_OPCODE.get(opcode):
        return kind, Fold.NEVER
    if opcode in ("div", "rem", "sqrt", "rcp", "rsqrt"):
        return _division(opcode, modifiers, data_type), Fold.NEVER
    fold = Fold.NEVER if data_type == "pred" else Fold.SAME
    if opcode in ("mov", "cvta"):
        return Kind.COPY, fold
    if data_type not in _INTEGERS:
        return Kind.ARITHMETIC, fold if opcode in ("neg", "abs") else Fold.NEVER
    if opcode in ("neg", "not"):
        return Kind.INDEXING, fold
    return _integer_arithmetic(opcode, modifiers, data_type)


@lru_cache(maxsize=4096)
def has_short_address(modifiers: tuple[str, ...]) -> bool:
    """Only global and generic addresses keep their high word, whatever the PTX declares."""
    spaces = ("shared", "local", "const", "param")
    return "global" not in modifiers and any(modifier.startswith(spaces) for modifier in modifiers)


@lru_cache(maxsize=4096)
def spaces_of(kind: Kind, opcode: str, modifiers: tuple[str, ...]) -> Words:
    """A generic address may point into any space."""
    if kind in (Kind.SHUFFLE, Kind.VOTE):
        return (WARP,)
    if kind in (Kind.SHARED_LOAD, Kind.SHARED_STORE):
        return (SHARED,)
    if kind is Kind.FENCE:
        return (GLOBAL, SHARED)
    if kind not in (Kind.GLOBAL_LOAD, Kind.GLOBAL_STORE):
        return ()
    if "global" in modifiers or opcode.startswith("su"):
        return (GLOBAL,)
    return (LOCAL,) if "local" in modifiers else (GLOBAL, SHARED, LOCAL)


def fragment_words(modifiers: tuple[str, ...]) -> int | None:
    """Of a wmma factor in halves. PTX declares eight whatever its shape, as Volta needed."""
    for shape, sizes in _FRAGMENT_WORDS.items():
        if shape in modifiers and "f16" in modifiers:
            return next((sizes[modifier] for modifier in modifiers if modifier in sizes), None)
    return None


def _access(opcode: str, modifiers: tuple[str, ...], in_kernel: bool) -> Kind | None:
    if opcode == "ld" and ("const" in modifiers or (in_kernel and "param" in modifiers)):
        return Kind.CONSTANT_LOAD
    if opcode in ("ld", "st") and "param" in modifiers:  # A call's arguments are in registers.
        return Kind.ARITHMETIC
    is_shared = opcode == "ldmatrix" or any(modifier.startswith("shared") for modifier in modifiers)
    if opcode in _STORES or "volatile" in modifiers or "store" in modifiers:
        return Kind.SHARED_STORE if is_shared else Kind.GLOBAL_STORE
    if opcode == "ldu" or (opcode == "ld" and "nc" in modifiers):
        return Kind.READ_ONLY_LOAD
    if opcode in ("ld", "ldmatrix", "suld") or "load" in modifiers:
        return Kind.SHARED_LOAD if is_shared else Kind.GLOBAL_LOAD
    return None


def _division(opcode: str, modifiers: tuple[str, ...], data_type: str) -> Kind:
    if data_type in _INTEGERS:
        return Kind.LONG_DIVISION if data_type.endswith("64") else Kind.INTEGER_DIVISION
    if data_type == "f64" and "ftz" not in modifiers:
        return Kind.DOUBLE_DIVISION if opcode == "div" else Kind.WIDE_ROUTINE
    return Kind.FLOAT_ROUTINE if "rn" in modifiers else Kind.TRANSCENDENTAL


def _integer_arithmetic(
    opcode: str, modifiers: tuple[str, ...], data_type: str
) -> tuple[Kind, Fold]:
    is_wide = data_type.endswith("64")
    if opcode == "cvt":
        if len(modifiers) < 2 or modifiers[-2] not in _INTEGERS:
            return Kind.ARITHMETIC, Fold.NEVER
        if not modifiers[-2].endswith("64"):
            return Kind.INDEXING, Fold.LOW_WORD
        return Kind.INDEXING, Fold.SAME if is_wide or data_type[0] != "s" else Fold.SIGN_EXTENDED
    if (opcode == "shl" and is_wide) or (opcode == "mul" and "wide" in modifiers):
        return Kind.INDEXING, Fold.SCALE
    if opcode in ("mul", "mad") and (is_wide or "hi" in modifiers):
        return Kind.MULTIPLYING, Fold.NEVER
    if opcode in ("min", "max") and data_type.endswith("16"):
        return Kind.SHORT_MIN_MAX, Fold.NEVER
    if opcode in _INDEXING:
        return Kind.INDEXING, Fold.OFFSET if opcode == "add" else Fold.NEVER
    return Kind.OTHER_INTEGER if opcode in _OTHER_INTEGER else Kind.ARITHMETIC, Fold.NEVER
