# nvlink lays out the shared variables that several kernels use in layers. Each layer has the size of its largest variable.
nvcc -dc -gencode arch=compute_80,code=sm_80 tiles.cu -o tiles.o
nvcc -dc -gencode arch=compute_80,code=sm_80 -DOWN=17000 kernels.cu -o fitting.o
nvcc -dc -gencode arch=compute_80,code=sm_80 -DOWN=48100 kernels.cu -o overflowing.o
