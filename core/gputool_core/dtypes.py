"""The names of element types, which every command takes alike."""

import re
from typing import NamedTuple


class ElementType(NamedTuple):
    bits: int
    tma: str  # The TMA type that moves it. TMA has no signed byte, and no float under 16 bits.
    numpy: str  # Its name in NumPy or ml_dtypes.


ELEMENT_TYPES = {
    "f16": ElementType(16, "f16", "float16"),
    "bf16": ElementType(16, "bf16", "bfloat16"),
    **{name: ElementType(32, name, "float32") for name in ("f32", "tf32", "f32_ftz", "tf32_ftz")},
    "f64": ElementType(64, "f64", "float64"),
    "e4m3": ElementType(8, "u8", "float8_e4m3fn"),
    "e5m2": ElementType(8, "u8", "float8_e5m2"),
    "e2m1": ElementType(4, "u4_align8", "float4_e2m1fn"),
    "e2m3": ElementType(6, "u6_align16", "float6_e2m3fn"),
    "e3m2": ElementType(6, "u6_align16", "float6_e3m2fn"),
    **{f"s{bits}": ElementType(bits, f"u{bits}", f"int{bits}") for bits in (8, 16)},
    **{f"s{bits}": ElementType(bits, f"s{bits}", f"int{bits}") for bits in (32, 64)},
    **{f"u{bits}": ElementType(bits, f"u{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
    "s4": ElementType(4, "u4_align8", "int4"),
    "u4_align8": ElementType(4, "u4_align8", "uint4"),
    "u4_align16": ElementType(4, "u4_align16", "uint4"),
    "u6_align16": ElementType(6, "u6_align16", "uint8"),
}

_SPELLINGS = {
    **{known.numpy: name for name, known in reversed(ELEMENT_TYPES.items())},
    **{name: name for name in ELEMENT_TYPES},
    **{"half": "f16", "float": "f32", "double": "f64", "u4": "u4_align8"},
    **dict.fromkeys(("bool", "e8m0", "ue8m0", "ue4m3"), "u8"),
    **{"f8": "e4m3", "float8": "e4m3", "f6": "e2m3", "f4": "e2m1", "nvf4": "e2m1", "mxf4": "e2m1"},
    **{"float32_ftz": "f32_ftz", "tfloat32": "tf32", "tfloat32_ftz": "tf32_ftz"},
    **{f"16{name}b": name for name in ELEMENT_TYPES if "_align" in name},
}
# Each turns a spelling into a plainer one: the driver's enum, `fp16`, `i8`, `float8_e4m3fnuz`.
_SIMPLIFICATIONS = (
    (r"^cu_tensor_map_data_type_", ""),
    (r"fp(?=\d)", "f"),
    (r"^i(?=\d)", "s"),
    (r"^(?:f|float)?[468]?_?(e\dm\d)[a-z]*$", r"\1"),
)


def element_type_name(spelling: str) -> str | None:
    """Return the key of ELEMENT_TYPES for a spelling such as `F16`, `fp16` or `float16`."""
    spelling = spelling.lower()
    for pattern, replacement in _SIMPLIFICATIONS:
        spelling = re.sub(pattern, replacement, spelling)
    return _SPELLINGS.get(spelling)
