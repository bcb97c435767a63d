#include "cuda/module/entry.h"

#include "cuda/module/image.h"

#include <stdint.h>
#include <string.h>

typedef struct header {
    char magic[16];
    unsigned char version[8], cubin_size[8]; /* little-endian */
    lp__digest key, checksum;
} header;
_Static_assert(sizeof(header) == LP_ENTRY_HEADER, "the header has no padding");

static header header_for(const char *entry, size_t size, const lp__digest *key) {
    size_t cubin_size = size - LP_ENTRY_HEADER;
    header made = {"libpool module\n",
                   {LP_ENTRY_VERSION},
                   {0},
                   *key,
                   lp__sha256(entry + LP_ENTRY_HEADER, cubin_size)};
    for (size_t i = 0; i < sizeof made.cubin_size; i++)
        made.cubin_size[i] = (unsigned char)((uint64_t)cubin_size >> 8 * i);
    return made;
}

void lp__entry_seal(char *entry, size_t size, const lp__digest *key) {
    header made = header_for(entry, size, key);
    memcpy(entry, &made, sizeof made);
}

/* No field is believed: the header must be the very one that this cubin would get. */
bool lp__entry_is_valid(const char *entry, size_t size, const lp__digest *key) {
    if (size < LP_ENTRY_HEADER)
        return false;
    header wanted = header_for(entry, size, key);
    return memcmp(entry, &wanted, sizeof wanted) == 0 &&
           lp__image_is_cubin(entry + LP_ENTRY_HEADER, size - LP_ENTRY_HEADER);
}
