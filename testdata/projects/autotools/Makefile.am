NVCC = nvcc -arch=sm_80 -Xcompiler -fPIC
DEVICE_OBJECTS = digi.o calib.o

bin_PROGRAMS = app
app_SOURCES = main.cc
app_LDADD = libdigi.la

lib_LTLIBRARIES = libdigi.la
libdigi_la_SOURCES =
# A C++ source that is never compiled makes Automake link with the C++ compiler.
nodist_EXTRA_libdigi_la_SOURCES = none.cc
libdigi_la_LIBADD = digi.o calib.o dlink.o -lcudart -lcudadevrt

dlink.o: $(DEVICE_OBJECTS)
	$(NVCC) -dlink $^ -o $@
%.o: %.cu
	$(NVCC) -dc $< -o $@
objects: $(app_OBJECTS) digi.o calib.o
