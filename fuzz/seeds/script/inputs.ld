/* note */ OUTPUT_FORMAT(elf64-x86-64)
GROUP ( libField_nv.a -lStep AS_NEEDED ( "libField.so" /libcudart.so ) ) ;
INPUT ( track.o field.o )
