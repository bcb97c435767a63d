#ifndef FUZZ_COVERAGE_H
#define FUZZ_COVERAGE_H

/* Hands libFuzzer the edges that any thread has taken since the last call. */
void coverage_report(void);

#endif
