#include "base/text.h"

#include <stdio.h>
#include <string.h>

#define ESCAPE_SIZE (sizeof "\\x00" - 1)

size_t lp__character_length(const unsigned char *text) {
    unsigned lead = text[0];
    if (lead < 0x80)
        return 1;
    if (lead < 0xc2 || lead > 0xf4)
        return 0;
    /* The second byte rules out overlong forms, surrogates, and what lies past U+10FFFF. */
    unsigned least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
    unsigned most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
    if (text[1] < least || text[1] > most)
        return 0;
    size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    for (size_t i = 2; i < length; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

/* The bytes of the character here if it can stand for itself, or 0. */
static size_t plain_length(const unsigned char *text) {
    size_t length = lp__character_length(text);
    return length && !lp__is_control(text) ? length : 0;
}

static size_t printed_length(const unsigned char *text) {
    size_t total = 0;
    for (size_t plain; *text; text += plain ? plain : 1) {
        plain = plain_length(text);
        total += plain ? plain : ESCAPE_SIZE;
    }
    return total;
}

const char *lp__printable(char *out, size_t size, const char *text) {
    const unsigned char *at = (const unsigned char *)text;
    size_t total = printed_length(at), kept = total < size ? total : (size - sizeof "...") / 2;
    char *end = out;
    bool is_cut = false;
    for (size_t done = 0; *at;) {
        size_t plain = plain_length(at), width = plain ? plain : ESCAPE_SIZE;
        if (done + width > kept && total - done > kept) {
            end = is_cut ? end : stpcpy(end, "...");
            is_cut = true;
        } else if (plain) {
            end = mempcpy(end, at, plain);
        } else {
            end += snprintf(end, ESCAPE_SIZE + 1, "\\x%02x", *at);
        }
        done += width;
        at += plain ? plain : 1;
    }
    *end = '\0';
    return out;
}
