# A recursive build in which the library is merged with `ld -r`, and its device code is linked from a copy.
NVCC = nvcc -arch=sm_80
DEVICE_LIBS = -Llib -lcalib_nv

app: main.o all.o library
	$(CXX) main.o all.o -Llib -lcalib -lcudart -lcudadevrt -o $@
all.o: digi.o dlink.o
	ld -r $^ -o $@
dlink.o: digi.o library
	$(NVCC) -dlink digi.o $(DEVICE_LIBS) -o $@
digi.o: digi.cu
	$(NVCC) -dc $< -o $@
library:
	$(MAKE) -C lib
objects: main.o digi.o
	$(MAKE) -C lib calib.o
.PHONY: library objects
