/* One thread finishes a manual task, and sees what both parts wrote. No continuation is lost. The
 * steps follow src/pool/sched/manual.c, for a task with a cleanup. */
#include "queue/completion.h"
#include "model/checker/event_counts.h"
#include "model/checker/job.h"

namespace {

struct manual_task : scenario_with_events {
    explicit manual_task(uint8_t steps) {
        lp__completion_init(&completion, steps);
        lp__waiters_init(&waiters);
        lp__store(&queued, false, LP_RELAXED);
    }

    bool end_parts(uint32_t parts) {
        if (!lp__completion_end_parts(&completion, parts))
            return false;
        EXPECT(by_pool == pools_parts && by_outside == outside_ends);
        conclusion.prepare();
        return true;
    }

    void ask_for_continuation(uint8_t due) {
        lp__completion_request(&completion, due);
        lp__notify(&waiters);
        if (!lp__completion_needs_entry(&completion))
            return;
        entry.prepare();
        lp__store(&queued, true, LP_RELEASE);
    }

    void end_pools_part(bool under_way) {
        by_pool = ++pools_parts;
        bool ends_both =
            !under_way && !(lp__completion_step(&completion, LP_STEP_ENDED) & LP_STEP_ENDED);
        if (end_parts(ends_both ? 2 : 1))
            conclusion.run();
    }

    /* As lp_complete, or as a cancel with LP_STEP_ENDED alone. */
    void end_outsides_part(uint8_t steps = LP_STEP_ENDED | LP_STEP_COMPLETED) {
        if (!lp__completion_is_open(&completion) ||
            lp__completion_step(&completion, steps) & LP_STEP_ENDED)
            return;
        EXPECT(++outside_ends == 1);
        by_outside = 1;
        if (end_parts(1))
            ask_for_continuation(LP_FINISH_DUE);
    }

    void run_continuation() {
        unsigned due = lp__completion_take_due(&completion);
        if (due == LP_FINISH_DUE)
            conclusion.run();
        if (due == LP_START_DUE) {
            restart.run();
            end_pools_part(true);
        }
    }

    void take_entry() {
        if (!lp__exchange(&queued, false, LP_ACQUIRE))
            return;
        entry.run();
        lp__completion_entry_taken(&completion);
        run_continuation();
    }

    /* As help_continuation in src/pool/wait/help.c. */
    void help() {
        if (lp__completion_is_due(&completion))
            run_continuation();
    }

    /* A worker comes for the entry in the end. */
    void check() override {
        take_entry();
        EXPECT(conclusion.has_run() && !conclusion.is_waiting() && !restart.is_waiting());
    }

    lp__completion completion;
    lp__waiters waiters;
    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
    job entry;              /* stands for the entry's link */
    job conclusion, restart;
    LP_PLAIN(int) by_pool, by_outside;
    int pools_parts = 0, outside_ends = 0;
};

/* With no `start`, lp_complete is allowed from the submission on. */
struct open_task : manual_task {
    open_task() : manual_task(LP_STEP_OPEN) {}
};

struct complete_or_cancel : open_task {
    void thread(unsigned index) override {
        if (index == 0)
            end_pools_part(true);
        else if (index == 1)
            end_outsides_part();
        else
            end_outsides_part(LP_STEP_ENDED);
    }
};
MODEL(complete_or_cancel, 3, 3, model::exhaustive);

/* `start` hands the task to another thread, and then fails. */
struct failed_start : manual_task {
    failed_start() : manual_task(0) {}

    void thread(unsigned index) override {
        if (index == 1)
            return end_outsides_part();
        lp__completion_step(&completion, LP_STEP_OPEN);
        end_pools_part(false);
    }
};
MODEL(failed_start, 2, model::exhaustive, model::exhaustive);

struct started_task : open_task {
    started_task() {
        end_pools_part(true);
    }
};

/* Nobody takes the entry, so the waiter must wake for the continuation. */
struct woken_waiter : started_task {
    void thread(unsigned index) override {
        if (index == 0)
            return end_outsides_part();
        wait_until(&waiters, 0, [&] { return lp__completion_is_due(&completion); });
        run_continuation();
        EXPECT(conclusion.has_run());
    }
};
MODEL(woken_waiter, 2, model::exhaustive, model::exhaustive);

/* As lp__restart_owned, and then a completion. A waiter that runs the first continuation in place
 * leaves the entry queued for the second. */
template <bool has_waiter> struct restarted_task : started_task {
    void thread(unsigned index) override {
        if (index == 1)
            return take_entry();
        if (index == 2)
            return help();
        restart.prepare();
        lp__completion_add_part(&completion);
        ask_for_continuation(LP_START_DUE);
        if (!has_waiter)
            help();
        end_outsides_part();
    }
};
using entry_left_over = restarted_task<false>;
using waiter_or_worker = restarted_task<true>;
MODEL(entry_left_over, 2, model::exhaustive, model::exhaustive);
MODEL(waiter_or_worker, 3, 3, model::exhaustive);

} // namespace
