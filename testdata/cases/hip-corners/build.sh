# Tests objects that were merged, optimised differently or packed unusually, and the rarer forms of a link.
HIP="hipcc -nogpuinc -nogpulib -fgpu-rdc -fPIC"
for f in scale resize shapes; do $HIP --offload-arch=gfx906 -c $f.hip -o $f.o; done
$HIP --offload-arch=gfx906 -fvisibility=default -c shapes.hip -o shapes_visible.o
$HIP --offload-arch=gfx906 -O0 -g -c resize.hip -o resize_debug.o
$HIP --offload-arch=gfx90a -c scale.hip -o scale_90a.o
hipcc -fgpu-rdc -fPIC --offload-arch=gfx906 -c physics.hip -o physics.o
for f in scale resize; do $HIP --offload-arch=gfx906 -flto -c $f.hip -o ${f}_lto.o; done
c++ -c main.cc -o main.o
ld -r resize.o scale.o -o joined.o
mkdir lib old
ar crs lib/libresize.a resize.o
$HIP --offload-arch=gfx90a:sramecc+:xnack- -c resize.hip -o resize_settings.o
ar crs lib/libsettings.a resize_settings.o
ar crs lib/libscale.a scale.o
ar crsT lib/libthin.a scale.o
cp shapes.o old/scale.o
ar qcs lib/libnamesakes.a scale.o old/scale.o
echo 'resize.o -Llib -lscale' > inputs.rsp
