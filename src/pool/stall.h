/* LP_STALL_SECONDS. A thread looks at the tracked tasks a few times a second. A submission starts
 * it, and it leaves when it finds none unfinished. */
#pragma once

/* After a task has been added to lp__tracked. */
void lp__stall_notice_task(void);
void lp__stall_forked(void);
