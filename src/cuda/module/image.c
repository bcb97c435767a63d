#include "cuda/module/image.h"

#include <stdint.h>
#include <string.h>

/* Byte offsets in the little-endian headers. A cubin is a 64-bit ELF file. */
enum { FATBIN_HEADER_SIZE_AT = 6, FATBIN_BODY_SIZE_AT = 8, FATBIN_HEADER = 16 };
enum { ELF_SEGMENTS_AT = 32, ELF_SECTIONS_AT = 40, ELF_SEGMENT_SIZE_AT = 54, ELF_HEADER = 64 };
enum { ELF_SEGMENT_COUNT_AT = 56, ELF_SECTION_SIZE_AT = 58, ELF_SECTION_COUNT_AT = 60 };
/* A fatbin's body is a row of parts, each with a header of its own. */
enum { PART_HEADER_SIZE_AT = 4, PART_BODY_SIZE_AT = 8, PART_CAPABILITY_AT = 28, PART_HEADER = 32 };
enum { PART_IS_PTX = 1, PART_IS_CUBIN = 2 };

static const char fatbin_magic[] = "\x50\xed\x55\xba", elf_magic[] = "\177ELF";

static uint64_t field(const unsigned char *bytes, size_t offset, size_t size) {
    uint64_t value = 0;
    while (size-- > 0)
        value = value << 8 | bytes[offset + size];
    return value;
}

static bool fits(uint64_t offset, uint64_t length, size_t size) {
    return offset <= size && length <= size - offset;
}

static bool table_fits(const unsigned char *elf, size_t size, size_t offset_at, size_t entry_at,
                       size_t count_at) {
    return fits(field(elf, offset_at, 8), field(elf, entry_at, 2) * field(elf, count_at, 2), size);
}

/* NVIDIA's tools write a cubin's two tables last, so any cut reaches one of them. */
bool lp__image_is_whole(const void *image, size_t size) {
    const unsigned char *bytes = image;
    size_t magic = size < 4 ? size : 4;
    if (memcmp(bytes, fatbin_magic, magic) == 0)
        return size >= FATBIN_HEADER && fits(field(bytes, FATBIN_HEADER_SIZE_AT, 2),
                                             field(bytes, FATBIN_BODY_SIZE_AT, 8), size);
    if (memcmp(bytes, elf_magic, magic) == 0)
        return size >= ELF_HEADER &&
               table_fits(bytes, size, ELF_SEGMENTS_AT, ELF_SEGMENT_SIZE_AT,
                          ELF_SEGMENT_COUNT_AT) &&
               table_fits(bytes, size, ELF_SECTIONS_AT, ELF_SECTION_SIZE_AT, ELF_SECTION_COUNT_AT);
    return true;
}

static bool has_magic(const void *image, size_t size, const char *magic) {
    return size >= 4 && memcmp(image, magic, 4) == 0;
}

bool lp__image_is_cubin(const void *image, size_t size) {
    return has_magic(image, size, elf_magic) && lp__image_is_whole(image, size);
}

bool lp__image_is_ptx(const void *image, size_t size) {
    return size >= 4 && !has_magic(image, size, elf_magic) &&
           !has_magic(image, size, fatbin_magic) && !memchr(image, 0, 4);
}

/* NVIDIA does not document the parts, so anything unexpected leaves the image to the driver. */
bool lp__fatbin_needs_jit(const void *image, size_t size, int capability) {
    if (!has_magic(image, size, fatbin_magic) || !lp__image_is_whole(image, size))
        return false;
    const unsigned char *part = image;
    size_t left = (size_t)field(part, FATBIN_BODY_SIZE_AT, 8);
    part += field(part, FATBIN_HEADER_SIZE_AT, 2);
    bool has_ptx = false;
    while (left >= PART_HEADER) {
        uint64_t kind = field(part, 0, 2), target = field(part, PART_CAPABILITY_AT, 4);
        uint64_t head = field(part, PART_HEADER_SIZE_AT, 4),
                 body = field(part, PART_BODY_SIZE_AT, 8);
        bool runs = target <= (uint64_t)capability && target / 10 == (uint64_t)capability / 10;
        if (head < PART_HEADER || !fits(head, body, left) ||
            (kind != PART_IS_PTX && (kind != PART_IS_CUBIN || runs)))
            return false;
        has_ptx |= kind == PART_IS_PTX;
        part += head + body;
        left -= (size_t)(head + body);
    }
    return has_ptx && left == 0;
}
