/* Writes as steps of plans. Each run submits an ordinary write for such a step. */
#pragma once

#include "io/submit.h"

/* Records a checked request in its options' plan. Call it without the lock. */
int lp__write_record(const lp__write_request *request, lp_task **out);
