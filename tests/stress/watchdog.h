/* Turns a hang into a failure, with a dump of the unfinished tasks. */
#ifndef STRESS_WATCHDOG_H
#define STRESS_WATCHDOG_H

#define DEFAULT_PATIENCE_S 10

void watchdog_start(unsigned patience_s);
void watchdog_stop(void);

/* Notes progress. A polling loop must not call it. */
void watchdog_feed(void);

#endif
