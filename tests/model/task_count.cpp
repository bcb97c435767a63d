/* A pool is never reported idle while a task is unfinished, and its waiter wakes once it is. The
 * steps follow src/pool/drain.c, and lp__admit_from_outside in src/pool/pool.c. */
#include "model/checker/event_counts.h"

#include "queue/task_count.h"

namespace {

struct pool : scenario_with_events {
    pool() {
        lp__stack_init(&count.threads);
        lp__waiters_init(&count.waiters);
        lp__store(&count.submitted, 0, LP_RELAXED);
        lp__store(&count.finished, 0, LP_RELAXED);
        for (lp__own_count &own : workers) {
            lp__store(&own.submitted, 0, LP_RELAXED);
            lp__store(&own.finished, 0, LP_RELAXED);
        }
    }

    void wait_until_idle() {
        wait_until(&count.waiters, 0, [&] { return lp__count_is_idle(&count); });
    }

    lp__task_count count;
    lp__own_count workers[2];
    LP_PLAIN(bool) has_run[2];
};

/* Worker 0 runs a task that submits another. Either worker takes that one, and each joins the count
 * while it is being summed. */
template <bool sleeps> struct nested_task : pool {
    nested_task() {
        lp__store(&queued, false, LP_RELAXED);
        lp__count_submit_outside(&count);
    }

    void work(unsigned worker) {
        uint64_t finished = 0;
        lp__count_join(&count, &workers[worker]);
        if (worker == 0) {
            lp__count_submit(&workers[0]);
            lp__store(&queued, true, LP_RELEASE);
            has_run[0] = true;
            finished++;
        }
        if (lp__exchange(&queued, false, LP_ACQUIRE)) {
            has_run[1] = true;
            finished++;
        }
        if (finished)
            lp__count_finish(&count, &workers[worker], finished);
    }

    void thread(unsigned index) override {
        if (index > 0)
            return work(index - 1);
        if (sleeps)
            wait_until_idle();
        if (sleeps || lp__count_is_idle(&count))
            EXPECT(has_run[0] && has_run[1]);
    }

    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
};

using sum_during_steal = nested_task<false>;
using one_worker = nested_task<true>;
using two_workers = nested_task<true>;
MODEL(sum_during_steal, 3, 2, 4);
MODEL(one_worker, 2, 4, model::exhaustive);
MODEL(two_workers, 3, 1, 3);

/* A submission from outside is either refused or waited for. */
struct submit_or_seal : pool {
    submit_or_seal() {
        lp__store(&is_sealed, false, LP_RELAXED);
    }

    void submit() {
        lp__count_submit_outside(&count);
        if (!lp__load(&is_sealed, LP_SEQ_CST)) {
            EXPECT(!is_destroyed);
            is_admitted = true;
            has_run[0] = true;
        }
        lp__count_finish_outside(&count);
    }

    void thread(unsigned index) override {
        if (index == 0)
            return submit();
        lp__store(&is_sealed, true, LP_SEQ_CST);
        wait_until_idle();
        is_destroyed = true;
        EXPECT(has_run[0] == is_admitted);
    }

    LP_ATOMIC(bool) is_sealed;
    bool is_admitted = false, is_destroyed = false;
};
MODEL(submit_or_seal, 2, model::exhaustive, model::exhaustive);

} // namespace
