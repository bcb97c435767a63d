/* Stands for a task: plain data that one thread writes, and exactly one other reads and changes. */
#ifndef MODEL_JOB_H
#define MODEL_JOB_H

#include "base/atomic.h"

class job {
  public:
    void prepare() {
        data = ++times_prepared;
    }

    void run() {
        EXPECT(++times_run == times_prepared);
        EXPECT(data == times_prepared);
        data = 0;
    }

    /* These two only look at the books. */
    bool has_run() const {
        return times_run > 0;
    }

    bool is_waiting() const {
        return times_run < times_prepared;
    }

  private:
    LP_PLAIN(int) data;
    int times_prepared = 0, times_run = 0;
};

#endif
