# note
CMAKE_COMMAND = /usr/bin/cmake
OBJECTS = track.o field.o

app.dir/link.o: track.o
app.dir/link.o: field.o
	@$(CMAKE_COMMAND) -E cmake_echo_color "Linking"
	cd / && nvcc -dlink -arch=sm_80 $(OBJECTS) -o app.dir/link.o 2>&1 $(VERBOSE)

lib\ app.so: app.dir/link.o
	ld.lld -shared $(OBJECTS) app.dir/link.o -rpath \$$ORIGIN -o "lib app.so"

libapp.a:
	objcopy -j ".nv*" -j "__nv*" track.o nv.o; ar crs libapp.a nv.o
