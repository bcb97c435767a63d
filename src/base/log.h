/* Text for people: the log, and the names of statuses. */
#pragma once

/* Formats one line for the log callback, as lp__printable shows it. Hold no lock. */
__attribute__((format(printf, 1, 2))) void lp__log(const char *format, ...);
