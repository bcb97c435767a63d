#include "trace/escape.h"

#include <stdbool.h>
#include <string.h>

/* The bytes of the well-formed UTF-8 character that starts here, or 0. */
static size_t character_length(const unsigned char *text) {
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

static bool is_control(const unsigned char *character) {
    return character[0] < 0x20 || character[0] == 0x7f ||
           (character[0] == 0xc2 && character[1] < 0xa0);
}

static char *put_hex(char *out, const char *prefix, unsigned byte) {
    out = stpcpy(out, prefix);
    *out++ = "0123456789abcdef"[byte >> 4];
    *out++ = "0123456789abcdef"[byte & 15];
    return out;
}

/* A byte that cannot stand for itself shows as \xNN. Only JSON can hold a control character.
 * Perfetto 52 misreads a JSON string that ends in two backslashes, so a last one gets its code. */
const char *lp__escape(char *out, const char *text, lp__syntax syntax) {
    char *end = out;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = character_length(at);
        bool is_last_backslash = at[0] == '\\' && !at[1];
        if (length && (is_last_backslash || is_control(at)) && syntax == LP_SYNTAX_JSON) {
            end = put_hex(end, "\\u00", at[length - 1]);
        } else if (!length || is_control(at)) {
            end = put_hex(end, syntax == LP_SYNTAX_TEXT ? "\\x" : "\\\\x", *at);
            length = 1;
        } else if (*at == '&' && syntax == LP_SYNTAX_DOT) {
            end = stpcpy(end, "&amp;");
        } else {
            if (*at == '"' || *at == '\\')
                *end++ = '\\';
            end = (char *)memcpy(end, at, length) + length;
        }
        at += length;
    }
    *end = '\0';
    return out;
}
