#include "cuda/image.h"

#include <stdint.h>
#include <string.h>

/* Byte offsets in the little-endian headers. A cubin is a 64-bit ELF file. */
enum { FATBIN_HEADER_SIZE_AT = 6, FATBIN_BODY_SIZE_AT = 8, FATBIN_HEADER = 16 };
enum { ELF_SEGMENTS_AT = 32, ELF_SECTIONS_AT = 40, ELF_SEGMENT_SIZE_AT = 54, ELF_HEADER = 64 };
enum { ELF_SEGMENT_COUNT_AT = 56, ELF_SECTION_SIZE_AT = 58, ELF_SECTION_COUNT_AT = 60 };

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
    if (memcmp(bytes, "\x50\xed\x55\xba", magic) == 0)
        return size >= FATBIN_HEADER && fits(field(bytes, FATBIN_HEADER_SIZE_AT, 2),
                                             field(bytes, FATBIN_BODY_SIZE_AT, 8), size);
    if (memcmp(bytes, "\177ELF", magic) == 0)
        return size >= ELF_HEADER &&
               table_fits(bytes, size, ELF_SEGMENTS_AT, ELF_SEGMENT_SIZE_AT,
                          ELF_SEGMENT_COUNT_AT) &&
               table_fits(bytes, size, ELF_SECTIONS_AT, ELF_SECTION_SIZE_AT, ELF_SECTION_COUNT_AT);
    return true;
}
