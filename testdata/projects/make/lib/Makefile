all: libcalib.a libcalib_nv.a
calib.o: ../calib.cu
	nvcc -arch=sm_80 -dc $< -o $@
libcalib.a: calib.o
	nvcc -lib $^ -o draft.a
	mv draft.a $@
libcalib_nv.a: calib.o
	mkdir -p device && objcopy -j '.nv*' -j '__nv*' $< device/calib_nv.o
	rm -f $@; cd device && $(AR) crs ../$@ *.o
