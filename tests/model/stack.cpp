/* The injector and the overflow list: no node is lost or taken twice, even if nodes are reused. */
#include "queue/stack.h"
#include "model/checker/job.h"

namespace {

struct entry {
    lp__link link;
    job work;
};

entry *entry_at(lp__link *link) {
    return reinterpret_cast<entry *>(link);
}

struct stack_scenario : model::scenario {
    stack_scenario() {
        lp__stack_init(&injector);
        lp__stack_init(&overflow);
    }

    void push(lp__link *link) {
        entry_at(link)->work.prepare();
        lp__stack_push(&injector, link);
    }

    static void run_all(lp__link *list) {
        for (; list; list = list->next)
            entry_at(list)->work.run();
    }

    void check() override {
        while (!lp__stack_is_empty(&injector))
            run_all(lp__stack_take(&injector));
        run_all(lp__stack_take(&overflow));
        for (const entry &each : entries)
            EXPECT(!each.work.is_waiting());
    }

    lp__stack injector, overflow;
    entry entries[3];
};

struct two_pushers : stack_scenario {
    void thread(unsigned index) override {
        if (index < 2)
            push(&entries[index].link);
        else
            run_all(lp__stack_take(&injector));
    }
};
MODEL(two_pushers, 3, model::exhaustive, model::exhaustive);

struct oldest_first : stack_scenario {
    void thread(unsigned index) override {
        if (index == 0) {
            for (entry &each : entries)
                push(&each.link);
            return;
        }
        entry *next = entries;
        for (int round = 0; round < 2; round++) {
            for (lp__link *link = lp__stack_take_in_order(&injector); link; link = link->next) {
                EXPECT(entry_at(link) == next);
                next++->work.run();
            }
        }
    }
};
MODEL(oldest_first, 2, model::exhaustive, model::exhaustive);

struct pushed_chain : stack_scenario {
    void thread(unsigned index) override {
        if (index == 0) {
            entries[0].work.prepare();
            entries[1].work.prepare();
            entries[0].link.next = &entries[1].link;
            lp__stack_push_chain(&injector, &entries[0].link, &entries[1].link);
        } else {
            push(&entries[2].link);
            run_all(lp__stack_take(&injector));
        }
    }
};
MODEL(pushed_chain, 2, model::exhaustive, model::exhaustive);

/* The head leaves and comes back with another successor, while a pusher and a taker are held. */
struct reused_node : stack_scenario {
    reused_node() {
        push(&entries[0].link);
        push(&entries[1].link);
    }

    void thread(unsigned index) override {
        if (index == 0)
            return push(&entries[2].link);
        lp__link *list = lp__stack_take(&injector);
        run_all(list);
        if (index == 1 && list)
            push(list);
    }
};
MODEL(reused_node, 3, model::exhaustive, model::exhaustive);

/* As adopt_list in src/pool/sched/find.c. */
struct stolen_overflow : stack_scenario {
    void thread(unsigned index) override {
        if (index == 1)
            return run_all(lp__stack_take(&overflow));
        for (entry &each : entries)
            push(&each.link);
        for (lp__link *list = lp__stack_take_in_order(&injector); list;) {
            lp__stack_place(&overflow, list->next);
            entry_at(list)->work.run();
            list = lp__stack_take(&overflow);
        }
    }
};
MODEL(stolen_overflow, 2, model::exhaustive, model::exhaustive);

} // namespace
