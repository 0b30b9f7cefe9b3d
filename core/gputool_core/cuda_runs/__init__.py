"""What `run-cuda` does: a server that answers a program's CUDA calls from an emulated GPU.

The program loads stand-ins for NVIDIA's libraries (`stand_ins/`), which send each call here.
`api/` has one file for each group of calls, and the files beside it have the state that they share.
"""
