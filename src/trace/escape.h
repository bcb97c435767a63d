/* Users' text, made safe between double quotes. */
#pragma once

typedef enum lp__syntax { LP_SYNTAX_TEXT, LP_SYNTAX_DOT, LP_SYNTAX_JSON } lp__syntax;

#define LP_ESCAPED_SIZE(length) (6 * (length) + 1)

/* Makes any bytes fit to stand between double quotes, as UTF-8 without control characters. Returns
 * `out`. */
const char *lp__escape(char *out, const char *text, lp__syntax syntax);
