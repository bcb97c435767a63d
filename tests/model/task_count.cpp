/* A pool is never reported idle while a task is unfinished, and its waiter wakes once it is. The
 * steps follow src/pool/drain.c, lp__admit_from_outside in src/pool/pool.c, and the entering and
 * leaving of threads in src/pool/sched/visit.c. */
#include "model/checker/event_counts.h"

#include "queue/task_count.h"

namespace {

/* The scenario says how many thread states exist, since each one multiplies the runs. */
template <unsigned state_count> struct pool : scenario_with_events {
    struct state {
        lp__own_count own;
        LP_ATOMIC(bool) is_present;
    };

    pool() {
        lp__waiters_init(&count.waiters);
        lp__store(&count.submitted, 0, LP_RELAXED);
        lp__store(&count.finished, 0, LP_RELAXED);
        for (state &each : states) {
            lp__store(&each.own.submitted, 0, LP_RELAXED);
            lp__store(&each.own.finished, 0, LP_RELAXED);
            lp__store(&each.is_present, false, LP_RELAXED);
        }
    }

    lp__own_count *enter(unsigned number) {
        lp__store(&states[number].is_present, true, LP_SEQ_CST);
        return &states[number].own;
    }

    void leave(unsigned number) {
        lp__count_fold(&count, &states[number].own);
        lp__store(&states[number].is_present, false, LP_SEQ_CST);
    }

    static lp__own_count *next_count(void *arg, lp__own_count *last) {
        state *all = static_cast<pool *>(arg)->states;
        state *next = last ? reinterpret_cast<state *>(last) + 1 : all;
        for (; next < all + state_count; next++)
            if (lp__load(&next->is_present, LP_SEQ_CST))
                return &next->own;
        return nullptr;
    }

    bool is_idle() {
        return lp__count_is_idle(&count, next_count, this);
    }

    void wait_until_idle() {
        wait_until(&count.waiters, 0, [&] { return is_idle(); });
    }

    lp__task_count count;
    state states[2];
    LP_PLAIN(bool) has_run[2];
};

/* Worker 0 runs a task that submits another. Any worker takes that one, and each enters, and
 * perhaps leaves, while the counts are being summed. */
template <unsigned workers, bool sleeps, bool leaves> struct nested_task : pool<workers> {
    nested_task() {
        lp__store(&queued, false, LP_RELAXED);
        lp__count_submit_outside(&this->count);
    }

    void work(unsigned worker) {
        uint64_t finished = 0;
        lp__own_count *own = this->enter(worker);
        if (worker == 0) {
            lp__count_submit(own);
            lp__store(&queued, true, LP_RELEASE);
            this->has_run[0] = true;
            finished++;
        }
        if (lp__exchange(&queued, false, LP_ACQUIRE)) {
            this->has_run[1] = true;
            finished++;
        }
        if (finished)
            lp__count_finish(&this->count, own, finished);
        if (leaves && worker == 0)
            this->leave(worker);
    }

    void thread(unsigned index) override {
        if (index > 0)
            return work(index - 1);
        if (sleeps)
            this->wait_until_idle();
        if (sleeps || this->is_idle())
            EXPECT(this->has_run[0] && this->has_run[1]);
    }

    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
};

using sum_during_steal = nested_task<2, false, false>;
using one_worker = nested_task<1, true, false>;
using two_workers = nested_task<2, true, false>;
using worker_leaves = nested_task<1, true, true>;
using one_of_two_leaves = nested_task<2, false, true>;
MODEL(sum_during_steal, 3, 2, 3);
MODEL(one_worker, 2, 4, 6);
MODEL(two_workers, 3, 1, 2);
MODEL(worker_leaves, 2, 3, 4);
MODEL(one_of_two_leaves, 3, 1, 2);

/* A thread has finished one task, which submitted another that never runs, and now leaves. */
struct fold_during_sum : pool<1> {
    fold_during_sum() {
        lp__count_submit_outside(&count);
        lp__count_submit(enter(0));
        lp__count_finish(&count, &states[0].own, 1);
    }

    void thread(unsigned index) override {
        if (index == 0)
            leave(0);
        else
            EXPECT(!is_idle());
    }
};
MODEL(fold_during_sum, 2, model::exhaustive, model::exhaustive);

/* One thread has finished a task and its two children. The next borrower of its state starts a task
 * that never ends, and its smaller count replaces the 0 that the fold left. */
struct borrowed_again : pool<1> {
    borrowed_again() {
        lp__count_submit_outside(&count);
        lp__count_submit_outside(&count);
        lp__own_count *own = enter(0);
        lp__count_submit(own);
        lp__count_submit(own);
        lp__count_finish(&count, own, 3);
    }

    void thread(unsigned index) override {
        if (index == 0)
            leave(0);
        else if (index == 2)
            EXPECT(!is_idle());
        else if (!lp__load(&states[0].is_present, LP_ACQUIRE))
            lp__count_submit(enter(0));
    }
};
MODEL(borrowed_again, 3, 2, 4);

/* A submission from outside is either refused or waited for. */
struct submit_or_seal : pool<0> {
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
