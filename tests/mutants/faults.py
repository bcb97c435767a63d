"""Faults that are written out. Each pattern must match exactly once in its function."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mutant import Mutant, SourceError, line_of


@dataclass(frozen=True)
class Fault:
    name: str
    path: str
    function: str
    old: str  # any white space matches any other, and ... matches anything
    new: str
    check: str = "model"
    scenario: str = ""


# fmt: off
FAULTS = [
    # nanothread's first fault: what should be one write becomes two.
    Fault("torn.range", "src/queue/range.h", "lp__range_refill",
          "lp__store(...);",
          """lp__store(&range->bounds, lp__blocks_pack(blocks.begin, 0), LP_SEQ_CST);
             lp__store(&range->bounds, lp__blocks_pack(blocks.begin, blocks.end), LP_SEQ_CST);"""),
    Fault("torn.injector_link", "src/queue/stack.h", "lp__stack_push_chain",
          "lp__link *head = ... LP_RELAXED));",
          "last->next = lp__exchange(&stack->head, first, LP_SEQ_CST);"),
    Fault("torn.deque_cell", "src/queue/deque.h", "lp__deque_fill",
          "lp__store(lp__deque_cell(...);",
          """lp__store(&deque->bottom, bottom + 1, LP_SEQ_CST);
             lp__store(lp__deque_cell(deque, bottom), item, LP_SEQ_CST);"""),

    # Its second: a CAS succeeds on a value that has gone and come back.
    Fault("aba.top_is_reset", "src/queue/deque.h", "lp__deque_pop",
          "lp__store(&deque->bottom, last + 1, LP_RELAXED);",
          "lp__store(&deque->bottom, 0, LP_SEQ_CST); lp__store(&deque->top, 0, LP_SEQ_CST);"),
    # The link is read as an atomic would be, so that the ABA is caught and not a data race.
    Fault("aba.single_node_pop", "src/queue/stack.h", "lp__stack_take",
          "return lp__exchange(...);",
          """lp__link *head = lp__load(&stack->head, LP_SEQ_CST), *next;
             do {
                 if (!head)
                     return NULL;
                 __builtin_memcpy(&next, (void *)&head->next, sizeof next);
             } while (!lp__cas(&stack->head, &head, next, LP_SEQ_CST, LP_SEQ_CST));
             head->next = NULL;
             return head;""",
          scenario="reused_node"),

    # Its third: children are added with no guard.
    Fault("children.unguarded_list", "src/queue/node.h", "lp__node_link",
          "if (lp__cas(...))",
          "lp__store(&parent->successors, edge, LP_SEQ_CST);"),
    Fault("children.closed_in_two_steps", "src/queue/node.h", "lp__node_finish",
          "lp__exchange(...);",
          """lp__load(&node->successors, LP_SEQ_CST);
             lp__store(&node->successors, LP_CLOSED, LP_SEQ_CST);"""),
    Fault("children.edge_read_too_late", "src/queue/node.h", "lp__node_next_ready",
          "*edges = (*edges)->next; ... if (lp__node_satisfy(child, 1))",
          """bool ready = lp__node_satisfy(child, 1);
             *edges = (*edges)->next;
             if (ready)"""),

    # Lost wake-ups.
    Fault("wake.no_last_look", "src/pool/sched/search.c", "sleep_until_woken",
          "lp__pool_work(thread->pool, 1)", "false", "stress", "wake"),
    Fault("wake.work_not_passed_on", "src/pool/sched/search.c", "lp__await_work",
          "pass_on_work(...);", "(void)pass_on_work;", "stress", "wake"),
    Fault("wake.failed_unpark_not_retried", "src/queue/idle.h", "lp__idle_wake_one",
          "if (lp__idle_unpark(idle, (unsigned)worker))",
          "lp__idle_unpark(idle, (unsigned)worker);"),
    Fault("wake.futex_not_raised", "src/queue/idle.h", "lp__idle_unpark",
          "lp__fetch_add(...);", ""),
    Fault("wake.futex_read_too_late", "src/queue/idle.h", "lp__idle_park",
          "wakes, LP_FOREVER", "lp__load(&idle->futexes[worker], LP_SEQ_CST), LP_FOREVER"),
    Fault("wake.event_not_counted", "src/queue/event_count.h", "lp__notify_mask",
          "lp__fetch_add(...);", ""),
    Fault("wake.waiters_cleared_after_notify", "src/queue/event_count.h", "lp__notify",
          "lp__notify_mask(...);",
          """lp__notify_mask(lp__load(&waiters->mask, LP_SEQ_CST));
             lp__store(&waiters->mask, 0, LP_SEQ_CST);"""),
    Fault("wake.no_notify_when_ready", "src/queue/node.h", "lp__node_satisfy",
          "lp__notify(&node->waiters);", ""),
    Fault("wake.entry_stays_queued", "src/queue/range.h", "lp__advert_taken",
          "lp__store(...);", "(void)advert;"),
    Fault("wake.sleeper_not_counted", "src/queue/idle.h", "lp__idle_prepare_park",
          "lp__fetch_add(...);", ""),
    Fault("wake.sleeper_stays_counted", "src/queue/idle.h", "lp__idle_unpark",
          "lp__fetch_sub(...);", ""),
    Fault("wake.searcher_not_contested", "src/queue/idle.h", "lp__idle_try_search",
          "return lp__cas(...);",
          "lp__store(&idle->searching, none + 1, LP_SEQ_CST); return true;"),
    Fault("wake.woken_not_counted", "src/queue/idle.h", "lp__idle_wake_some",
          "lp__idle_start_search(idle);", ""),

    # One for each remaining guard.
    Fault("guard.last_item_not_contested", "src/queue/deque.h", "lp__deque_pop",
          "if (top < last)", "if (top <= last)"),
    Fault("guard.full_deque", "src/queue/deque.h", "lp__deque_fill",
          ">= LP_DEQUE_SIZE", "> LP_DEQUE_SIZE"),
    Fault("guard.ready_node_held", "src/queue/node.h", "lp__node_hold",
          "pending == 0 ||", ""),
    Fault("guard.note_not_read_again", "src/queue/runner.h", "lp__runner_pushed",
          "lp__load(&runner->note, LP_RELAXED) == note", "runner"),
    Fault("guard.latch_touched_when_open", "src/queue/event_count.h", "lp__latch_open",
          "lp__notify_mask(...);",
          """lp__fetch_or(&latch->waiters.mask, LP_LATCH_OPEN, LP_SEQ_CST);
             lp__notify_mask(lp__load(&latch->waiters.mask, LP_SEQ_CST) & ~LP_LATCH_OPEN);"""),
    Fault("guard.used_block_unmapped", "src/queue/records.c", "sort_record",
          "== records_per_block(sorted->size_class)", ">= records_per_block(sorted->size_class) - 1"),
    Fault("guard.free_count_not_reset", "src/queue/records.c", "sort_record",
          "block->free_count = 0;", ""),

    # Manual completion.
    Fault("completion.two_winners", "src/queue/completion.h", "lp__completion_step",
          "return lp__fetch_or(...);",
          """uint8_t before = lp__load(&completion->steps, LP_SEQ_CST);
             lp__store(&completion->steps, (uint8_t)(before | bits), LP_SEQ_CST);
             return before;"""),
    Fault("completion.two_finishers", "src/queue/completion.h", "lp__completion_end_parts",
          "return lp__fetch_sub(...;",
          """lp__fetch_sub(&completion->parts, parts, LP_SEQ_CST);
             return lp__load(&completion->parts, LP_SEQ_CST) == 0;"""),
    Fault("completion.entry_stays_queued", "src/queue/completion.h", "lp__completion_entry_taken",
          "lp__store(...);", "(void)completion;"),
    Fault("completion.due_taken_twice", "src/queue/completion.h", "lp__completion_take_due",
          "return lp__exchange(...);",
          """unsigned due = lp__load(&completion->due, LP_SEQ_CST);
             lp__store(&completion->due, LP_NOTHING_DUE, LP_SEQ_CST);
             return due;"""),

    # Slots.
    Fault("slots.bit_not_contested", "src/queue/slots.h", "lp__slots_try",
          "!(lp__fetch_or(...) & bit)", "(lp__fetch_or(word, bit, LP_SEQ_CST), true)"),
    Fault("slots.seeker_not_woken", "src/queue/slots.h", "lp__slots_release",
          "lp__notify(...);", ""),
    Fault("slots.holder_not_woken", "src/queue/slots.h", "lp__slots_seek_begin",
          "lp__notify(...);", ""),
    Fault("slots.holder_registers_late", "src/queue/slots.h", "lp__slots_are_sought",
          "lp__waiters_add(... != 0;",
          """bool sought = lp__load(&slots->seekers, LP_SEQ_CST) != 0;
             lp__waiters_add(&slots->holders_asleep, event);
             return sought;"""),

    # The count of tasks.
    Fault("count.submissions_summed_first", "src/queue/task_count.h", "lp__count_is_idle",
          "uint64_t finished = ... return finished == submitted;",
          """uint64_t open = 0;
             for (lp__own_count *own = NULL; (own = next(arg, own));)
                 open += lp__load(&own->submitted, LP_SEQ_CST);
             open += lp__load(&count->submitted, LP_SEQ_CST);
             open -= lp__load(&count->finished, LP_SEQ_CST);
             for (lp__own_count *own = NULL; (own = next(arg, own));)
                 open -= lp__load(&own->finished, LP_SEQ_CST);
             return open == 0;"""),
    Fault("count.finishes_folded_first", "src/queue/task_count.h", "lp__count_fold",
          "lp__store(&own->finished, 0, ... finished, LP_SEQ_CST);",
          """lp__fetch_add(&count->finished, finished, LP_SEQ_CST);
             lp__store(&own->finished, 0, LP_SEQ_CST);"""),
    Fault("count.submissions_folded_last", "src/queue/task_count.h", "lp__count_fold",
          "lp__fetch_add(&count->submitted, ... LP_RELEASE);",
          """uint64_t submitted = lp__exchange(&own->submitted, 0, LP_SEQ_CST);
             lp__fetch_add(&count->submitted, submitted, LP_SEQ_CST);"""),
    Fault("count.fold_not_notified", "src/queue/task_count.h", "lp__count_fold",
          "lp__notify(...);", ""),
    Fault("count.finish_not_notified", "src/queue/task_count.h", "lp__count_finish",
          "lp__notify(...);", "(void)count;"),
    Fault("count.refusal_not_notified", "src/queue/task_count.h", "lp__count_finish_outside",
          "lp__notify(...);", ""),

    # Workshares.
    Fault("workshare.two_dealers", "src/queue/workshare.h", "lp__workshare_acquire",
          "return lp__cas(...);",
          "return lp__fetch_add(&share->holders, none + 1, LP_SEQ_CST) < 2;"),
    Fault("workshare.hold_not_contested", "src/queue/workshare.h", "lp__workshare_hold",
          "while (holders && ... != 0;",
          "return holders && (lp__store(&share->holders, holders + 1, LP_SEQ_CST), true);"),
    Fault("workshare.still_dealt", "src/queue/workshare.h", "lp__workshare_prepare",
          "&share->is_dealt, false", "&share->is_dealt, lp__load(&share->is_dealt, LP_RELAXED)"),
    Fault("workshare.dealt_too_soon", "src/queue/workshare.h", "lp__workshare_deal",
          "for (uint32_t slot = 0,",
          "lp__store(&share->is_dealt, true, LP_SEQ_CST); for (uint32_t slot = 0,"),
    Fault("workshare.wrong_cluster", "src/queue/workshare.h", "lp__workshare_cluster",
          "(offset - longer) / each", "offset / each"),
    Fault("workshare.cluster_read_too_late", "src/queue/workshare.h", "lp__workshare_count_off",
          "return lp__countdown_finish(...: 0;",
          """bool is_last = lp__countdown_finish(&share->slots[cluster].cluster, blocks);
             dealt = lp__workshare_dealt(share, cluster, LP_CLUSTER_SLOTS);
             return is_last ? dealt.end - dealt.begin : 0;"""),
    Fault("workshare.slots_not_sampled", "src/queue/workshare.h", "lp__workshare_sample",
          "share, round, step", "share, round * step, step"),

    # Groups.
    Fault("group.count_holds_no_reference", "src/queue/wait_group.h", "lp__wait_group_add",
          "lp__wait_group_retain(group);", ""),
    Fault("group.released_before_notify", "src/queue/wait_group.h", "lp__wait_group_done",
          "lp__notify(... lp__wait_group_release(group);",
          """bool is_last = lp__wait_group_release(group);
             lp__notify(&group->waiters);
             return is_last;"""),
    Fault("group.waiter_not_woken", "src/queue/wait_group.h", "lp__wait_group_done",
          "lp__notify(...);", ""),
    Fault("group.credit_not_last", "src/queue/wait_group.h", "lp__wait_group_done",
          "!= count", "!= 1"),

    # The thread that starts on demand.
    Fault("demand.started_twice", "src/queue/on_demand.h", "lp__on_demand_move",
          "return lp__cas(...);",
          """if (lp__load(&thread->state, LP_SEQ_CST) != from)
                 return false;
             lp__store(&thread->state, to, LP_SEQ_CST);
             return true;"""),
    Fault("demand.not_woken_for_work", "src/queue/on_demand.h", "lp__on_demand_summon",
          "lp__notify(...);", ""),
    Fault("demand.not_woken_by_bar", "src/queue/on_demand.h", "lp__on_demand_bar",
          "lp__notify(...);", ""),
    Fault("demand.starter_not_awaited", "src/queue/on_demand.h", "lp__on_demand_bar",
          "return LP_STARTING;", "return LP_ALLOWED;"),

    # Rundown protection.
    Fault("rundown.entered_after_close", "src/queue/rundown.h", "lp__rundown_enter",
          "!lp__cas(...LP_RELAXED)", "(lp__fetch_add(&rundown->word, 1, LP_SEQ_CST), false)"),
    Fault("rundown.users_not_awaited", "src/queue/rundown.h", "lp__rundown_close",
          "& ~LP_RUNDOWN_OPEN) == 0", "& ~LP_RUNDOWN_OPEN) <= 1"),

    # Vacancies, the limit on spares, and the rescue.
    Fault("vacancy.filled_twice", "src/queue/vacancy.h", "lp__vacancy_fill",
          "lp__cas(...LP_RELAXED, LP_RELAXED)",
          "(lp__fetch_sub(&vacancies->count, 1, LP_SEQ_CST), true)"),
    Fault("vacancy.filled_when_none", "src/queue/vacancy.h", "lp__vacancy_fill", "> 0;", ">= 0;"),
    Fault("vacancy.spare_not_counted", "src/queue/vacancy.h", "lp__vacancy_add_spare",
          "spares, 1,", "spares, 0,"),
    Fault("vacancy.spare_keeps_place", "src/queue/vacancy.h", "lp__vacancy_remove_spare",
          "lp__vacancy_open(...);", ""),
    Fault("vacancy.rescue_not_watching", "src/queue/vacancy.h", "lp__vacancy_arm",
          "lp__vacancy_watch(...);", ""),
    Fault("vacancy.rescue_stays_armed", "src/queue/vacancy.h", "lp__vacancy_disarm",
          "lp__store(...);", ""),

    # Activities and their followers.
    Fault("activities.followers_not_awaited", "src/queue/activities.h", "lp__activities_try_end",
          "return false;", "{}"),
    Fault("activities.opened_too_soon", "src/queue/activities.h", "lp__activities_try_end",
          "lp__store(...); lp__rundown_open(...);",
          """lp__rundown_open(&activities->followers);
             lp__store(&activities->innermost, outer, LP_SEQ_CST);"""),
    Fault("activities.theft_not_withdrawn", "src/queue/activities.h", "lp__activities_try_end",
          "if (half)", "if (false)"),
    Fault("activities.half_read_last", "src/queue/activities.h", "lp__activities_view",
          "return view;",
          "view.last_stolen = lp__load(&activities->last_stolen, LP_SEQ_CST); return view;"),

    # The flag of background loops and of walks.
    Fault("flag.raised_twice", "src/queue/flag.h", "lp__flag_raise",
          "return !lp__exchange(...);", "lp__store(&flag->is_up, true, LP_SEQ_CST); return true;"),
    Fault("flag.raised_by_hint", "src/queue/flag.h", "lp__flag_raise",
          "if (lp__flag_is_up(flag))", "if (lp__flag_seems_up(flag))"),

    # The counter of a plan's step.
    Fault("step.never_reset", "src/queue/step_count.h", "lp__step_count_arrive",
          "if (count->parents != 1)", "if (false)"),
    Fault("step.last_by_look_alone", "src/queue/step_count.h", "lp__step_count_arrive",
          "LP_ACQ_REL) != 1)", "LP_ACQ_REL) != 0)"),
    Fault("step.failure_stays", "src/queue/step_count.h", "lp__step_count_take_failure",
          "if (failure)", "if (false)"),

    # An atomic that no processor has, so that every compiler calls libatomic.
    Fault("build.libatomic_import", "src/queue/records.c", "lp__class_init",
          "size_class->size = size;",
          """static _Atomic struct wide { size_t words[8]; } wide;
             wide = (struct wide){{size}};
             size_class->size = size;""",
          "build"),
]
# fmt: on


def pattern_of(old: str) -> re.Pattern[str]:
    parts = (r"\s+".join(map(re.escape, part.split())) for part in old.split("..."))
    return re.compile(".*?".join(parts), re.DOTALL)


def plant(fault: Fault, text: str) -> Mutant:
    body = re.search(
        rf"^\w[^\n(]*\b{fault.function}\([^;]*?\{{.*?^\}}", text, re.DOTALL | re.MULTILINE
    )
    matches = list(pattern_of(fault.old).finditer(text, *body.span())) if body else []
    if len(matches) != 1:
        raise SourceError(
            f"{fault.name}: {fault.function} in {fault.path} has `{fault.old}` "
            f"{len(matches)} times, not once; update tests/mutants/faults.py"
        )
    begin, end = matches[0].span()
    planted = text[:begin] + fault.new + text[end:]
    line = line_of(text, begin)
    return Mutant(fault.name, fault.path, planted, line, fault.check, scenario=fault.scenario)


def find(tree: Path) -> Iterator[Mutant]:
    for fault in FAULTS:
        yield plant(fault, (tree / fault.path).read_text())
