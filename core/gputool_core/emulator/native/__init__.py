"""The means of writing the emulator's machine code in Python: structs, routines and vectors."""
