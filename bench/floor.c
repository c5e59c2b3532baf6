// usage: floor KINDS TARGETS FILE...
// What no tool can do without: maps the files, walks their fatbins, and has liblz4 decompress on all cores the images
// of KINDS (any of c for cubins and p for PTX) and TARGETS (such as "75 80", or "all"). Prints the bytes that came of it.

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <lz4.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PTX = 1, CUBIN = 2, LZ4 = 0x2000, LARGEST_IMAGE = 512 << 20 };

static const uint64_t FATBIN = 0x00100001ba55ed50;

struct __attribute__((packed)) container {
    uint64_t magic, size;
};

struct __attribute__((packed)) entry {
    uint16_t kind, version;
    uint32_t header_size;
    uint64_t padded_size;
    uint32_t stored_size, unused[2], target, name[2];
    uint64_t flags, more_unused, plain_size;
};

static const char *kinds, *targets;
static uint64_t images, decompressed;

static bool is_wanted(const struct entry *entry) {
    char target[16];
    snprintf(target, sizeof target, "%u", entry->target);
    return ((entry->kind == CUBIN && strchr(kinds, 'c')) || (entry->kind == PTX && strchr(kinds, 'p'))) &&
           entry->flags & LZ4 && (!strcmp(targets, "all") || strstr(targets, target));
}

static void decompress(const struct entry *entry) {
    static _Thread_local char *buffer;
    if (!buffer && !(buffer = malloc(LARGEST_IMAGE)))
        err(1, "malloc");
    int size = LZ4_decompress_safe((const char *)entry + entry->header_size, buffer, entry->stored_size, LARGEST_IMAGE);
    if (size < 0 || (uint64_t)size != entry->plain_size)
        errx(1, "an image does not decompress");
#pragma omp atomic
    decompressed += size;
}

static void walk(const char *path) {
    int file = open(path, O_RDONLY);
    off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    const char *next = size < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (next == MAP_FAILED)
        err(1, "%s", path);
    close(file);
    for (const char *end = next + size; (next = memmem(next, end - next, &FATBIN, sizeof FATBIN));) {
        const char *last = next + sizeof(struct container) + ((const struct container *)next)->size;
        for (next += sizeof(struct container); next < last;) {
            const struct entry *entry = (const struct entry *)next;
            next += entry->header_size + entry->padded_size;
#pragma omp atomic
            images++;
            if (is_wanted(entry)) {
#pragma omp task
                decompress(entry);
            }
        }
    }
}

int main(int count, char **words) {
    if (count < 4)
        errx(2, "usage: floor KINDS TARGETS FILE...");
    kinds = words[1];
    targets = words[2];
#pragma omp parallel for schedule(dynamic)
    for (int position = 3; position < count; position++)
        walk(words[position]);
    printf("%lu images, %lu bytes decompressed\n", images, decompressed);
    return !images;
}
