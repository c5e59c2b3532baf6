# Tests how compilers and linkers parse their commands: drivers, response files, scripts, unusual inputs and options. It has no GPU code.
command -v clang++-22 >/dev/null && [ -d "$LINKERS" ] || exit 77
part() { name=$1; macro=$2; shift 2; gcc -fPIC -ffunction-sections "$@" -c parts.c -D$macro -o $name.o; }
part main MAIN; part top TOP; part base BASE; part start START; part wrap WRAP; part unused UNUSED
part versioned VERSIONED; part old_caller OLD_CALLER; part ends ENDS
part data_pie DATA -fPIE; part data_fixed DATA -fno-pic; part data DATA
part main_lto MAIN -flto; part top_lto TOP -flto; part base_lto BASE -flto -O2; part top_fat TOP -flto -ffat-lto-objects
clang-22 -fPIC -flto -c parts.c -DTOP -o top_llvm.o
g++ -fPIC -ffunction-sections -c shapes.cc

mkdir lib 'with space' narrow sub root root/lib
ar crs lib/libtop.a top.o
ar crs lib/libbase.a base.o
ar crs 'with space/libspaced.a' base.o
ar crs lib/liblto.a base_lto.o
echo text > notes.txt
ar crs lib/libmixed.a notes.txt base.o
printf '!<arch>\n' > lib/libnothing.a
: > empty.o
head -c 300 base.o > cut.o
gcc -m32 -c parts.c -DBASE -o narrow/base.o
ar crs narrow/libbase.a narrow/base.o
gcc -shared base.o -Wl,-soname,libshared.so.1 -o lib/libshared.so.1
ln -s libshared.so.1 lib/libshared.so
gcc -shared top.o -Llib -lshared -o lib/libuser.so
echo 'OLD { global: base; };' > old.map
gcc -shared versioned.o -Wl,--version-script=old.map -o lib/libold.so
cp lib/libbase.a root/lib/librooted.a
cp lib/libbase.a sub/libbeside.a

echo 'GROUP ( libbase.a -ltop )' > lib/libgroup.so
echo '/* note */ OUTPUT_FORMAT(elf64-x86-64) INPUT ( top.o AS_NEEDED ( -lshared ) )' > lib/libinput.so
echo 'INPUT ( libbeside.a )' > sub/beside.ld
echo 'INPUT ( absent.o )' > lib/libdangling.so
printf 'top.o\r\n"-Lwith space"\r\n@inner.rsp\r\n' > outer.rsp
echo -lspaced > inner.rsp
echo '--start-group -lbase -ltop --end-group' > linker.rsp
echo '{ global: top; gone; local: *; };' > gone.map
echo '{ global: extern "C++" { api::*; }; local: *; };' > cxx.map
echo '{ global: bump; local: *; };' > bump.map
