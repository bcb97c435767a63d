/* The dump: what each unfinished tracked task is waiting for. */
#pragma once

/* Logs the first lines of a text dump. */
void lp__dump_to_log(void);
