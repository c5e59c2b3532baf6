// usage: inflate KINDS TARGETS FILE...
// This is the lower bound for the jobs that decompress images. It maps ELF files and archives, and walks their fatbins.
// On all cores, liblz4 or libzstd decompresses the images of the given KINDS (any of c for cubins and p for PTX)
// and TARGETS (such as "75 80", or "all"). It trusts its input.

#include <ar.h>
#include <elf.h>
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
#include <zstd.h>

enum { PTX = 1, CUBIN = 2, LZ4 = 0x2000, ZSTD = 0x8000, LARGEST_IMAGE = 512 << 20 };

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
           entry->flags & (LZ4 | ZSTD) && (!strcmp(targets, "all") || strstr(targets, target));
}

static void decompress(const struct entry *entry) {
    static _Thread_local char *buffer;
    static _Thread_local ZSTD_DCtx *context;
    if (!buffer && !((buffer = malloc(LARGEST_IMAGE)) && (context = ZSTD_createDCtx())))
        err(1, "malloc");
    const char *stored = (const char *)entry + entry->header_size;
    size_t size = entry->flags & LZ4 ? (size_t)LZ4_decompress_safe(stored, buffer, entry->stored_size, LARGEST_IMAGE)
                                     : ZSTD_decompressDCtx(context, buffer, LARGEST_IMAGE, stored, entry->stored_size);
    if (size != entry->plain_size)
        errx(1, "an image does not decompress");
#pragma omp atomic
    decompressed += size;
}

static void walk_section(const char *next, const char *end) {
    while (next < end) {
        const struct container *container = (const struct container *)next;
        if (container->magic != FATBIN) {
            next += sizeof FATBIN;
            continue;
        }
        const char *last = next + sizeof *container + container->size;
        for (next += sizeof *container; next < last;) {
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

static void walk_elf(const char *data) {
    if (memcmp(data, ELFMAG, SELFMAG))
        return;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)data;
    const Elf64_Shdr *sections = (const Elf64_Shdr *)(data + header->e_shoff);
    const char *names = data + sections[header->e_shstrndx].sh_offset;
    for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
        const char *name = names + section->sh_name;
        if (!strcmp(name, ".nv_fatbin") || !strcmp(name, "__nv_relfatbin"))
            walk_section(data + section->sh_offset, data + section->sh_offset + section->sh_size);
    }
}

static void walk_file(const char *path) {
    int file = open(path, O_RDONLY);
    off_t size = file < 0 ? -1 : lseek(file, 0, SEEK_END);
    const char *data = size < 0 ? MAP_FAILED : mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    if (data == MAP_FAILED)
        err(1, "%s", path);
    close(file);
    if (memcmp(data, ARMAG, SARMAG)) {
        walk_elf(data);
        return;
    }
    for (const char *next = data + SARMAG; next < data + size;) {
        const char *member = next + sizeof(struct ar_hdr);
        next = member + ((atol(((const struct ar_hdr *)next)->ar_size) + 1) & ~1L);
#pragma omp task
        walk_elf(member);
    }
}

int main(int count, char **argv) {
    if (count < 4)
        errx(2, "usage: inflate KINDS TARGETS FILE...");
    kinds = argv[1];
    targets = argv[2];
#pragma omp parallel for schedule(dynamic)
    for (int position = 3; position < count; position++)
        walk_file(argv[position]);
    printf("%lu images, %lu bytes decompressed\n", images, decompressed);
    return !images;
}
