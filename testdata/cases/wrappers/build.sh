# Tests links through the real MPICH, Open MPI and libtool, and through chains of them.
command -v mpicxx.mpich >/dev/null && command -v mpicxx.openmpi >/dev/null && command -v libtool >/dev/null || exit 77
for name in gain kernel; do nvcc -arch=sm_80 -dc $name.cu; done
g++ -c main.cc
nvcc -arch=sm_80 -dlink kernel.o gain.o -o dlink.o
mkdir 'with space'
cp gain.o 'with space'
