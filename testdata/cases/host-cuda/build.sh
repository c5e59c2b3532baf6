# Tests nvcc commands that do both links, the link order of the two runtimes, host LTO, and kernels that CUDA 13 hides.
[ -e "$CUDA_LIB/libcudart.so" ] && [ -d "$LINKERS" ] || exit 77
part() { name=$1; macro=$2; shift 2; nvcc -arch=sm_75 -Xcompiler -fPIC "$@" parts.cu -D$macro -o $name.o; }
part low LOW -dc; part high HIGH -dc; part nested NESTED -dc; part caller CALLER -c; part other OTHER -c
part alone_lto ALONE -c -Xcompiler -flto; part other_lto OTHER -c -Xcompiler -flto; part module_lto ALONE -dc -Xcompiler -flto
g++ -fPIC -c main.cc strings.cc

nvcc -arch=sm_75 -dlink high.o low.o -o dlink_fixed.o
nvcc -arch=sm_75 -dlink nested.o -o dlink_nested.o
nvcc -arch=sm_75 -dlink module_lto.o -o dlink_lto.o
mkdir lib static
objcopy -j '.nv*' -j '__nv*' low.o low_nv.o
ar crs static/libLow_nv.a low_nv.o
ar crs static/libLow_static.a low.o
ar crs static/libHigh_static.a high.o
g++ -shared low.o -L"$CUDA_LIB" -Wl,-rpath,"$CUDA_LIB" -lcudart -o lib/libLow.so
g++ -shared other.o -L"$CUDA_LIB" -Wl,-rpath,"$CUDA_LIB" -lcudart -o lib/libOther.so
g++ -shared low.o -o lib/libLowBare.so
