/* The thread that enqueues a device's jobs. */
#pragma once

void *lp__submit_thread_main(void *gpu);
