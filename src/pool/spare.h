/* What a spare thread does: it fills a vacancy as an external thread would help, or it watches for
 * threads that block without saying so. */
#pragma once

void *lp__spare_main(void *pool);
