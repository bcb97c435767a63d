/* Gives any bytes to the module cache's reader: as a file, and, since no search finds a checksum,
 * as the cubin of a sealed entry that is then damaged. They also go to the reader of fatbins. */
#include "cuda/module/entry.h"
#include "cuda/module/image.h"

#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { KEY_AT = 32 };

static char *copy_of(const void *bytes, size_t size, size_t room_before) {
    char *copy = malloc(room_before + size);
    assert(copy);
    memcpy(copy + room_before, bytes, size);
    return copy;
}

/* Whatever is accepted is exactly what the writer would have written. */
static void read_as_file(const char *file, size_t size) {
    lp__digest key = {{0}};
    if (size >= KEY_AT + sizeof key)
        memcpy(&key, file + KEY_AT, sizeof key);
    if (!lp__entry_is_valid(file, size, &key))
        return;
    char *again = copy_of(file, size, 0);
    lp__entry_seal(again, size, &key);
    assert(memcmp(again, file, size) == 0);
    free(again);
}

static void read_as_cubin(const char *cubin, size_t cubin_size) {
    lp__digest key = lp__sha256(cubin, cubin_size), other = key;
    other.bytes[key.bytes[0] % sizeof other]++;
    size_t size = LP_ENTRY_HEADER + cubin_size;
    char *entry = copy_of(cubin, cubin_size, LP_ENTRY_HEADER);
    lp__entry_seal(entry, size, &key);
    assert(lp__entry_is_valid(entry, size, &key) == lp__image_is_cubin(cubin, cubin_size));
    assert(!lp__entry_is_valid(entry, size, &other));
    read_as_file(entry, size);

    size_t place = (key.bytes[1] * 256U + key.bytes[2]) % size;
    char *cut = copy_of(entry, place + 1, 0);
    assert(place + 1 == size || !lp__entry_is_valid(cut, place + 1, &key));
    entry[place] = (char)(entry[place] ^ 1 << key.bytes[3] % 8);
    assert(!lp__entry_is_valid(entry, size, &key));
    free(cut);
    free(entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    read_as_file((const char *)data, size);
    read_as_cubin((const char *)data, size);
    assert(!(lp__fatbin_needs_jit(data, size, 90) && lp__image_is_ptx(data, size)));
    return 0;
}
