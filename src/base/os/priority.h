/* The priority of the library's threads, which is that of the process's main thread. */
#pragma once

/* Gives the calling thread the main thread's policy, nice value and I/O priority. */
void lp__priority_adopt(void);

/* Logs, once in a process, that the system has refused that to some thread. Hold no lock. */
void lp__priority_report(void);
