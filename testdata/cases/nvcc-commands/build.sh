# Tests command lines as real builds write them, and unusual input files. Only gain.o defines what main.o references, and only for sm_80.
nvcc -dc -arch=compute_75 main.cu -o main.o
nvcc -dc -gencode arch=compute_80,code=sm_80 gain.cu -o gain.o
nvcc -dlink -arch=sm_80 gain.o -o linked.o
mkdir lib 'my libs' cudadevrt
ar crs lib/libgain.a gain.o
cp lib/libgain.a 'my libs/'
cp gain.o cudadevrt/
ar crs libpair.a gain.o linked.o
ar crs whole.a gain.o main.o
head -c $(($(wc -c < whole.a) - 100)) whole.a > libcut.a
rm whole.a
head -c 1000 gain.o > cut.o
seq 100 > long_text.o
echo '/* GNU ld script */' > lib/libscript.a
head -c 100 /dev/zero | tr '\0' ' ' >> lib/libscript.a
printf -- '"-Lmy libs"\r\n-lgain\r\n' > crlf.rsp
printf '%s\n' '-Lmy\ libs -optf names.rsp' > outer.rsp
printf '%s\n' '-lrt,gain' > names.rsp
printf '%s\n' 'main.o -Llib -lcudadevrt' > runtime.rsp
printf '\357\273\277-lgain' > bom.rsp
