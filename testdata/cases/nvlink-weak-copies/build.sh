# Tests which copy of an inline function nvlink keeps. Each copy calls its own undefined function, which shows whether it was kept.
new=90
nvcc --list-gpu-code | grep -qx sm_90 || new=86
both="-gencode arch=compute_80,code=sm_80 -gencode arch=compute_$new,code=sm_$new"
nvcc -dc $both user.cu -o user.o
nvcc -dc $both -DNAME=lean copy.cu -o lean.o
nvcc -dc $both -DNAME=hungry -DHUNGRY copy.cu -o hungry.o
nvcc -dc -gencode "arch=compute_75,code=[sm_80,sm_$new]" -DNAME=older copy.cu -o older.o
nvcc -dc -arch=compute_80 -DNAME=portable copy.cu -o portable.o
