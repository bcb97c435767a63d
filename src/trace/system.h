/* All that tracing needs from the operating system. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define LP_THREAD_NAME_SIZE 16

uint32_t lp__process_id(void);
uint32_t lp__thread_id(void); /* below 2^30 */
void lp__thread_get_name(char name[LP_THREAD_NAME_SIZE]);

/* Under the control lock, for one file at a time. Each returns 0 or an errno. Opening empties the
 * file, unless another opener still has it: EBUSY. It refuses a FIFO, whose reader could hold up
 * the exit. A path such as /dev/stdout is written as that descriptor would be, whatever it is. */
int lp__trace_file_open(const char *path, int *file);
int lp__trace_file_write(int file, const char *bytes, size_t size);
int lp__trace_file_close(int file);

/* In a forked child. The parent keeps the file. */
void lp__trace_file_close_inherited(int file);
