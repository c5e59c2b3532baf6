field.o: field.cu a\ b.h
