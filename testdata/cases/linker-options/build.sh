# Tests --start-lib, which Bazel uses, and the hardening options of the distributions. It has no GPU code.
[ -d "$LINKERS" ] || exit 77
object() { echo "$2" | gcc -fPIC -xc -c - -o $1.o; }
object main 'int top(void); int main(void) { return top(); }'
object top 'int base(void); int top(void) { return base(); }'
object base 'int base(void) { return 0; }'
object unused 'int absent(void); int unused(void) { return absent(); }'
printf '.section .note.GNU-stack,"x",@progbits\n' | as -o stack.o
printf '.section .note.GNU-stack,"",@progbits\n.section .patched,"awx",@progbits\nnop\n' | as -o writable.o
