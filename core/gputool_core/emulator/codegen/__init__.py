"""Makes machine code of the IR: of single ops for the interpreter, and of whole hot sections."""
