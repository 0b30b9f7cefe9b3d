"""The element types of CUtensorMapDataType."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DataType:
    name: str
    driver_name: str
    bits: int  # In global memory.
    code: int  # In the encoded descriptor. The tf32 types share f32's, and add a flag.

    @property
    def is_float(self) -> bool:
        return "FLOAT" in self.driver_name

    @property
    def is_packed(self) -> bool:
        return self.bits < 8

    @property
    def is_padded(self) -> bool:
        """Whether each 16 packed values are spread over 16 bytes of shared memory."""
        return self.name.endswith("align16")

    @property
    def rounds_to_tf32(self) -> bool:
        return self.name.startswith("tf32")

    @property
    def flushes_subnormals(self) -> bool:
        return self.name.endswith("ftz")


# In the driver's order, so that a position here is the enum's value.
DATA_TYPES = {
    data_type.name: data_type
    for data_type in (
        DataType("u8", "UINT8", 8, 0),
        DataType("u16", "UINT16", 16, 1),
        DataType("u32", "UINT32", 32, 2),
        DataType("s32", "INT32", 32, 3),
        DataType("u64", "UINT64", 64, 4),
        DataType("s64", "INT64", 64, 5),
        DataType("f16", "FLOAT16", 16, 6),
        DataType("f32", "FLOAT32", 32, 7),
        DataType("f64", "FLOAT64", 64, 9),
        DataType("bf16", "BFLOAT16", 16, 10),
        DataType("f32_ftz", "FLOAT32_FTZ", 32, 8),
        DataType("tf32", "TFLOAT32", 32, 7),
        DataType("tf32_ftz", "TFLOAT32_FTZ", 32, 8),
        DataType("u4_align8", "16U4_ALIGN8B", 4, 11),
        DataType("u4_align16", "16U4_ALIGN16B", 4, 12),
        DataType("u6_align16", "16U6_ALIGN16B", 6, 13),
    )
}

_SPELLINGS = {
    **{data_type.driver_name.lower(): name for name, data_type in DATA_TYPES.items()},
    **{name: name for name in DATA_TYPES},
    **{"fp16": "f16", "half": "f16", "fp32": "f32", "float": "f32", "fp64": "f64", "double": "f64"},
    **{"i32": "s32", "i64": "s64"},
}
# TMA has no such types. It moves their bytes as an unsigned type of the same size.
_STAND_INS = {"u8": r"(s|i|int)8|(f|fp|float)8\w*|e\dm\d\w*|bool", "u16": r"(s|i|int)16"}


def type_name(spelling: str) -> str | None:
    """The key of DATA_TYPES for `F16`, `float16` or `CU_TENSOR_MAP_DATA_TYPE_FLOAT16`."""
    return _SPELLINGS.get(spelling.lower().removeprefix("cu_tensor_map_data_type_"))


def stand_in(spelling: str) -> str | None:
    """The type to use in place of one that TMA lacks, such as int8 or fp8."""
    matches = (name for name, forms in _STAND_INS.items() if re.fullmatch(forms, spelling.lower()))
    return next(matches, None)
