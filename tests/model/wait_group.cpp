/* A group is never idle while a member is unfinished, its waiter wakes once it is, and it is freed
 * once, after every access. The steps follow src/pool/sched/credit.c and src/pool/task/group.c. */
#include "model/checker/event_counts.h"

#include "model/checker/job.h"
#include "queue/wait_group.h"

namespace {

constexpr size_t credit_batch = 2;

struct credit {
    size_t members = 0;
    bool must_report = false; /* to the group's list */
};

struct pool : scenario_with_events {
    pool() {
        lp__wait_group_init(&group.count);
        lp__store(&group.reports, 0, LP_RELAXED);
        lp__store(&queued, false, LP_RELAXED);
    }

    void free_if(bool is_last) {
        if (!is_last)
            return;
        model::destroy(&group, sizeof group);
        is_freed = true;
    }

    /* `own` is null for a thread that has not adopted the group. */
    void submit(credit *own, unsigned member) {
        if (!own) {
            lp__wait_group_add(&group.count, 1);
        } else {
            if (own->members <= 1) {
                lp__wait_group_add(&group.count, credit_batch);
                own->members += credit_batch;
            }
            own->members--;
        }
        members[member].prepare();
    }

    void finish(credit *own, unsigned member) {
        members[member].run();
        if (own) {
            own->members++;
            own->must_report = true;
            return;
        }
        lp__fetch_add(&group.reports, 1, LP_RELAXED);
        free_if(lp__wait_group_done(&group.count, 1));
    }

    void settle(const credit &own) {
        if (own.must_report)
            lp__fetch_add(&group.reports, 1, LP_RELAXED);
        if (own.members)
            free_if(lp__wait_group_done(&group.count, own.members));
    }

    void wait() {
        wait_until(&group.count.waiters, 0, [&] { return lp__wait_group_is_idle(&group.count); });
    }

    /* Fails as a data race unless every member has finished before it. */
    void forget_members() {
        for (const job &member : members)
            EXPECT(!member.is_waiting());
        model::destroy(members, sizeof members);
    }

    void release() {
        free_if(lp__wait_group_release(&group.count));
    }

    void queue() {
        lp__store(&queued, true, LP_RELEASE);
    }

    bool take() {
        return lp__exchange(&queued, false, LP_ACQUIRE);
    }

    void check() override {
        EXPECT(is_freed);
    }

    struct {
        lp__wait_group count;
        LP_ATOMIC(int) reports; /* stands for the list */
    } group;
    job members[3];
    LP_ATOMIC(bool) queued; /* stands for the ready queue, with no more order than it must have */
    bool is_freed = false;
};

/* The waiter releases the group the moment that it sees it idle, or without waiting. */
template <bool waits> struct two_members : pool {
    two_members() {
        submit(nullptr, 0);
        submit(nullptr, 1);
    }

    void thread(unsigned index) override {
        if (index < 2)
            return finish(nullptr, index);
        if (waits) {
            wait();
            forget_members();
        }
        release();
    }
};
using released_when_idle = two_members<true>;
using released_early = two_members<false>;
MODEL(released_when_idle, 3, 2, 5);
MODEL(released_early, 3, 3, model::exhaustive);

/* Member 0 submits another on credit, which its own thread or a thief runs. */
struct member_adds_member : pool {
    member_adds_member() {
        submit(nullptr, 0);
    }

    void thread(unsigned index) override {
        if (index == 2) {
            wait();
            forget_members();
            return release();
        }
        credit own;
        if (index == 0) {
            submit(&own, 1);
            queue();
            finish(&own, 0);
        }
        if (take())
            finish(&own, 1);
        settle(own);
    }
};
MODEL(member_adds_member, 3, 2, 4);

/* A thread finishes member 0, and submits member 2 while it takes part in member 1, a loop. Another
 * may finish both, and then only the credit keeps the group. */
struct credit_keeps_the_group : pool {
    credit_keeps_the_group() {
        submit(nullptr, 0);
        submit(nullptr, 1);
        release();
    }

    void thread(unsigned index) override {
        if (index == 0) {
            credit own;
            finish(&own, 0);
            submit(&own, 2);
            queue();
            settle(own);
        }
        if (take()) {
            finish(nullptr, 1);
            finish(nullptr, 2);
        }
    }
};
MODEL(credit_keeps_the_group, 2, 4, model::exhaustive);

/* The count leaves 0 again while the thread that brought it there still holds its reference. */
struct used_again : pool {
    used_again() {
        submit(nullptr, 0);
    }

    void thread(unsigned index) override {
        if (index == 0)
            return finish(nullptr, 0);
        submit(nullptr, 1);
        release();
        finish(nullptr, 1);
    }
};
MODEL(used_again, 2, model::exhaustive, model::exhaustive);

} // namespace
