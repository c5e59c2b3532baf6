#!/bin/sh
# usage: on-gpu.sh NVAR GPU LIBCURAND
# Runs programs before and after nvar has rewritten them, and compares what they compute. It requires nvcc 12.9 or later and
# a GPU such as sm_90, newer than sm_80.
set -eu
nvar=$(realpath "$1") gpu=$2 curand=$(realpath "$3")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$(dirname "$0")"/*.c[cu] "$work"
cd "$work"
# The driver must read each image itself.
export CUDA_CACHE_DISABLE=1
failures=0

# expect same|other LABEL ORIGINAL COMMAND...
expect() {
    wanted=$1 label=$2 original=$3
    shift 3
    if "$@" 2>&1 | cmp -s - "$original.txt"; then got=same; else got=other; fi
    [ "$got" = "$wanted" ] || failures=$((failures + 1))
    echo "$got, expected $wanted: $label"
}

# rewritten same|other PROGRAM NVAR-COMMAND...
rewritten() {
    wanted=$1 program=$2
    shift 2
    "$nvar" "$@" "$program" -o new 2>/dev/null
    expect "$wanted" "$program: $* ($(wc -c <"$program") to $(wc -c <new) bytes)" "$program" ./new
}

# build NAME TARGETS FLAG...
build() {
    name=$1 targets=$2
    shift 2
    # shellcheck disable=SC2086 # The variable holds several arguments.
    {
        for part in 1 2; do nvcc -c $targets "$@" -DPART=$part sums.cu -o "$name$part.o"; done
        nvcc $targets "$@" main.cc "${name}1.o" "${name}2.o" -o "$name"
    }
    "./$name" >"$name.txt"
    [ "$(grep -c cudaSuccess "$name.txt")" = 2 ]
}

old="-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=[sm_80,compute_80]"
all="$old -gencode arch=compute_${gpu#sm_},code=$gpu"
build non-rdc "$all"
build no-pie "$all" -Xcompiler -no-pie
build linked "$all" -rdc=true
build non-rdc-ptx "$old"
build linked-ptx "$old" -rdc=true
for program in non-rdc no-pie linked non-rdc-ptx linked-ptx; do
    for codec in none lz4 zstd; do rewritten same "$program" repack --compress $codec; done
    rewritten same "$program" prune --arch "$gpu"
    strip new
    expect same "$program: the same, stripped" "$program" ./new
    rewritten other "$program" prune --arch sm_75
done
rewritten same linked prune --drop-relocatable
rewritten same linked prune --drop-relocatable --arch "$gpu"
rewritten other linked-ptx prune --drop-relocatable

"$nvar" unpack non-rdc -o all 2>/dev/null
for kind in "$gpu.cubin" sm_80.ptx; do
    "$nvar" prune non-rdc --arch sm_75 -o narrow 2>/dev/null
    rm -rf some
    "$nvar" unpack narrow -o some 2>/dev/null
    for module in all/*/; do
        find "$module" -name "*.$kind" -exec cp {} "some/$(basename "$module")/added.$kind" ';'
    done
    "$nvar" pack some -o new 2>/dev/null
    expect same "non-rdc: pruned to sm_75, then packed with $kind" non-rdc ./new
done

mkdir lib
soname=$(readelf -d "$curand" | sed -n 's/.*soname: \[\(.*\)\]/\1/p')
nvcc random.cc -Xlinker "$curand" -o random
cp "$curand" "lib/$soname"
export LD_LIBRARY_PATH="$work/lib:${LD_LIBRARY_PATH:-}"
./random >random.txt
for command in "prune --arch $gpu" "repack --compress lz4" "repack --compress zstd" "prune --arch sm_75"; do
    # shellcheck disable=SC2086 # The variable holds several arguments.
    "$nvar" $command "$curand" -o "lib/$soname" 2>/dev/null
    case $command in *sm_75) wanted=other ;; *) wanted=same ;; esac
    expect $wanted "cuRAND: $command ($(wc -c <"$curand") to $(wc -c <"lib/$soname") bytes)" random ./random
done
echo "$failures failures"
[ $failures = 0 ]
