"""A kernel as typed ops with named parameters. It holds no machine code; `codegen` makes that."""
