# shellcheck shell=sh
# Shell functions that build a product with the paths, the link lines and the log of SCRAM. They run in the top directory
# of an area, and later areas are named by CMSSW_RELEASE_BASE. PREFIX goes in front of each link.
export SCRAM_ARCH=el8_amd64_gcc12
top=$PWD

# usage: area NAME [RELEASE]
area() {
    export CMSSW_BASE="$top/$1" CMSSW_RELEASE_BASE="${2:+$top/$2}"
    mkdir -p "$CMSSW_BASE/lib/$SCRAM_ARCH" "$CMSSW_BASE/static/$SCRAM_ARCH"
    cd "$CMSSW_BASE" || exit
    search=
    for root in "$CMSSW_BASE" ${2:+"$CMSSW_RELEASE_BASE"}; do search="$search -L$root/lib/$SCRAM_ARCH -L$root/static/$SCRAM_ARCH"; done
}

# usage: put PATH-IN-SRC LINE...
put() {
    file=src/$1
    shift
    mkdir -p "${file%/*}"
    printf '%s\n' "$@" >"$file"
}

# usage: product SUBSYSTEM/PACKAGE/DIRECTORY NAME [LIBRARY]...
# shellcheck disable=SC2086
product() {
    sources=src/$1 work=tmp/$SCRAM_ARCH/src/$1/$2 name=$2 objects='' copies='' kind=host libraries='' archives=''
    case $1 in */plugins) installed=plugin$2.so ;; *) installed=lib$2.so ;; esac
    shift 2
    mkdir -p "$work"
    for source in "$sources"/*.cc "$sources"/*.cu; do
        object=$work/${source##*/}.o
        case $source in
        *\**) continue ;;
        *.hip.cc)
            kind=rocm copy=$object.rocm_o
            hipcc -c -fgpu-rdc --offload-arch=gfx90a -fPIC ${HIP_FLAGS:-} "$CMSSW_BASE/$source" -o "$object"
            nvar objcopy ${NOTE:-} -j '__CLANG_OFFLOAD_BUNDLE*' "$object" "$copy"
            ;;
        *.cu)
            kind=nv copy=${object%.o}_nv.o
            nvcc -dc -arch=sm_80 -Xcompiler -fPIC "$CMSSW_BASE/$source" -o "$object"
            nvar objcopy ${NOTE:-} -j '.nv*' -j '__nv*' "$object" "$copy"
            ;;
        *) copy= && c++ -c -O2 -fPIC -flto -fno-fat-lto-objects "$source" -o "$object" ;;
        esac
        objects="$objects $object" copies="$copies $copy"
    done
    [ $kind = host ] || nvar ar crs "$work/lib${name}_$kind.a" $copies
    [ $kind = host ] || cp "$work/lib${name}_$kind.a" "static/$SCRAM_ARCH"
    for library; do
        libraries="$libraries -l$library"
        [ $kind = host ] || archives="$archives -l${library}_$kind"
    done
    driver='c++ -flto -fuse-ld=bfd'
    [ $kind != rocm ] || driver='hipcc -fgpu-rdc --offload-arch=gfx90a --gcc-toolchain=/usr'
    if [ $kind = nv ]; then
        echo ">> Cuda Device Link $work/${name}_cudadlink.o"
        ${PREFIX:-} nvcc -dlink -arch=sm_80 -Xcompiler -fPIC $search $archives $objects -o "$work/${name}_cudadlink.o" || return
        objects="$objects $work/${name}_cudadlink.o" libraries="$libraries -L$CUDA_LIB -lcudart"
    fi
    echo ">> Building shared library $work/lib$name.so"
    ${PREFIX:-} $driver -shared -Wl,--no-as-needed -Wl,-z,defs $objects -o "$work/lib$name.so" $search $archives $libraries || return
    cp "$work/lib$name.so" "lib/$SCRAM_ARCH/$installed"
}
