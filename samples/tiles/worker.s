# A stand-in for a tile's program: it has the three kinds of segment, and does nothing.
#   as --32 worker.s -o worker.o
#   ld -m elf_i386 -n -s -Ttext=0x4c000 -Tdata=0x60000 -Tbss=0x80000 worker.o -o worker.elf
	.text
	.globl _start
_start:	.fill 2048, 1, 0x90

	.data
	.fill 256, 4, 1

	.bss
	.skip 131072
