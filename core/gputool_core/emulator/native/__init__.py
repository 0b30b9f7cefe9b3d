"""The means of writing the emulator's machine code: structs, routines and vectors of lanes."""
