INPUT ( refine.o -lscript )
SECTIONS { .text : { *(.text) } }
