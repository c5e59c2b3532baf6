//! Compares nvar with GNU binutils on inputs that are too large to keep as fixtures.

use crate::support::Scratch;

#[test]
#[ignore = "needs GNU binutils"]
fn objects_with_extended_section_numbers() {
    // Near SHN_LORESERVE (65,280), e_shnum, e_shstrndx and st_shndx each switch to their extended form.
    let script = r#"
        for count in 65270 65271 65272 65273 65274 65275 65276 70000; do
            seq $count | sed 's/.*/.section .nv.&,"a"; .globl s&; s&: .byte 1/' | as -o big.o
            for pattern in '.nv.7*' '*'; do
                objcopy -j "$pattern" big.o gnu.o; nvar objcopy -j "$pattern" big.o own.o; cmp gnu.o own.o
            done
        done
        ar crs gnu.a big.o; nvar ar crs own.a big.o; cmp gnu.a own.a"#;
    Scratch::with(&[]).using("binutils").ok(script);
}

#[test]
#[ignore = "needs GNU binutils"]
fn the_cpp_library_of_each_host() {
    let script = r#"
        for host in x86_64 aarch64 powerpc64le; do
            library=$($host-linux-gnu-g++ -print-file-name=libstdc++.a)
            rm -rf members ./*.a; mkdir members; nvar ar x --output members "$library"
            $host-linux-gnu-ar crs gnu.a members/*; nvar ar crs own.a members/*; cmp gnu.a own.a
            $host-linux-gnu-objcopy -j '*' -j '!.group' "$library" gnu.a; nvar objcopy -j '*' -j '!.group' "$library" own.a; cmp gnu.a own.a
            $host-linux-gnu-objcopy -j '*' "$library" gnu.a; nvar objcopy -j '*' "$library" own.a; cmp gnu.a own.a
        done"#;
    Scratch::with(&[]).using("binutils").ok(script);
}

#[test]
#[ignore = "needs GCC"]
fn an_lto_link_finds_its_member_through_the_index() {
    let script = "
        echo 'int corners(int); int main() { return corners(0); }' >main.cc
        g++ -flto -c main.cc corners.cc; nvar ar crs libShape.a corners.o; g++ -flto main.o libShape.a; ./a.out";
    Scratch::with(&["sources"]).using("binutils").ok(script);
}
