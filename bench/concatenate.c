// usage: concatenate FILE...
// This is the lower bound for `ar`. It reads small files on all cores, and writes them to standard output with one call.

#include <err.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { LARGEST_FILE = 64 << 10 };

int main(int count, char **argv) {
    char *all = malloc((size_t)count * LARGEST_FILE);
    ssize_t total = 0;
    if (!all)
        err(1, "malloc");
#pragma omp parallel for schedule(dynamic, 16)
    for (int position = 1; position < count; position++) {
        char contents[LARGEST_FILE];
        int file = open(argv[position], O_RDONLY);
        ssize_t offset, size = file < 0 ? -1 : read(file, contents, sizeof contents);
        if (size < 0 || size == LARGEST_FILE)
            errx(1, "%s: unreadable or too large", argv[position]);
        close(file);
#pragma omp atomic capture
        offset = total += size;
        memcpy(all + offset - size, contents, size);
    }
    ssize_t written = write(STDOUT_FILENO, all, total);
    free(all);
    return written != total;
}
