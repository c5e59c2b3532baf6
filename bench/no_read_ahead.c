// When this library is preloaded, the kernel reads only the pages of a mapped file that a program touches.

#include <sys/mman.h>

void *mmap64(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    void *mapped = mmap(address, size, protection, flags, file, offset);
    if (mapped != MAP_FAILED && file >= 0)
        madvise(mapped, size, MADV_RANDOM);
    return mapped;
}
