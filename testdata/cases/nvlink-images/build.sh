# Tests which of several images nvlink selects. Each image references a variable that is named after its virtual architecture.
image() { out=$1; shift; nvcc -dc -Wno-deprecated-gpu-targets "$@" marked.cu -o "$out.o"; }
image sass80_ptx86 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_86,code=compute_86
# CUDA 11 lacks some of these targets, and so its links lack the files.
image sass80_sass87 -gencode arch=compute_80,code=sm_80 -gencode arch=compute_87,code=sm_87 || true
image ptx80_ptx90a -gencode arch=compute_80,code=compute_80 -gencode arch=compute_90a,code=compute_90a || true
image sass90a_ptx80 -gencode arch=compute_90a,code=sm_90a -gencode arch=compute_80,code=compute_80 || true
nvcc -ptx -rdc=true -arch=compute_80 marked.cu
nvcc -fatbin -rdc=true -arch=sm_80 marked.cu
nvcc -cubin -rdc=true -arch=sm_86 marked.cu
