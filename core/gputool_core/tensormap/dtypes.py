"""The element types of CUtensorMapDataType."""

from dataclasses import dataclass

from gputool_core.dtypes import ELEMENT_TYPES, element_type_name


@dataclass(frozen=True, slots=True)
class DataType:
    name: str
    bits: int  # In global memory.
    code: int  # In the encoded descriptor. The tf32 types share f32's, and add a flag.

    @property
    def is_float(self) -> bool:
        return "f" in self.name

    @property
    def is_packed(self) -> bool:
        return self.bits < 8

    @property
    def is_padded(self) -> bool:
        """Whether each 16 packed values are spread over 16 bytes of shared memory."""
        return self.name.endswith("align16")

    @property
    def shared_bits(self) -> int:
        """What one value takes of shared memory, padding included."""
        return 8 if self.is_padded else self.bits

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
        DataType("u8", 8, 0),
        DataType("u16", 16, 1),
        DataType("u32", 32, 2),
        DataType("s32", 32, 3),
        DataType("u64", 64, 4),
        DataType("s64", 64, 5),
        DataType("f16", 16, 6),
        DataType("f32", 32, 7),
        DataType("f64", 64, 9),
        DataType("bf16", 16, 10),
        DataType("f32_ftz", 32, 8),
        DataType("tf32", 32, 7),
        DataType("tf32_ftz", 32, 8),
        DataType("u4_align8", 4, 11),
        DataType("u4_align16", 4, 12),
        DataType("u6_align16", 6, 13),
    )
}


def type_name(spelling: str) -> str | None:
    """The key of DATA_TYPES for the type that moves these elements, however they are spelled."""
    name = element_type_name(spelling)
    return ELEMENT_TYPES[name].tma if name else None
