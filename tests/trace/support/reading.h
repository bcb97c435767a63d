/* Reading a trace or a dump back, as lines of text. */
#ifndef TESTS_TRACE_SUPPORT_READING_H
#define TESTS_TRACE_SUPPORT_READING_H

#include "support/fixture.h"

#include <pool/trace.h>

/* An empty file of this test's own, which is gone when the test ends. */
const char *trace_path(void);

/* Each replaces the text. For a trace, that is what summarize.py prints. */
void read_trace(void);
void stop_and_read_trace(void);
void read_dump(lp_dump_format format);

const char *text_read(void);
int lines_with(const char *part);

/* Adds up the numbers that follow `key`. */
long sum_after(const char *key);

#define EXPECT_LINES(part, count)                                                                  \
    (lines_with(part) == (count)                                                                   \
         ? (void)0                                                                                 \
         : FAIL("%d lines have %s in:\n%.1500s", lines_with(part), part, text_read()))

/* Quotes, a backslash, controls, good UTF-8, and then a stray byte, an overlong form, a surrogate,
 * and a character that is cut short. */
#define ODD_NAME "\"\\\n\x1b\xc2\x9b&%s\xc3\xa9\xf0\x9f\x99\x82\xff\xc0\xaf\xed\xa0\x80\xe2\x82"

#endif
