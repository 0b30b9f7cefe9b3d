"""The instruction set, a module for each family, and `builder`, which makes a kernel's program.

An instruction that only computes is a function of vectors, passed to `Decoder.compute`. Any other
emits an `Effect`: a class whose fields are its operands and parameters, and whose `run` does it.
"""
