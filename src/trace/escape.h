/* Makes any bytes fit to stand between double quotes, as UTF-8 without control characters. */
#pragma once

typedef enum lp__syntax { LP_SYNTAX_TEXT, LP_SYNTAX_DOT, LP_SYNTAX_JSON } lp__syntax;

#define LP_ESCAPED_SIZE(length) (6 * (length) + 1)

/* `out` needs LP_ESCAPED_SIZE(strlen(text)) bytes, and is returned. */
const char *lp__escape(char *out, const char *text, lp__syntax syntax);
