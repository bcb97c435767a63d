#include "pool/task/scope.h"

#include "base/sized.h"

lp_priority lp__inherited_priority(void) {
    return (lp_priority)lp__task_frame(lp__own_frame)->task->entry.priority;
}

lp_pool *lp__pool_of_group(const lp_group *group) {
    return group && group->is_scope ? group->scope_pool : NULL;
}

int lp_scope_create_sized(const lp_scope_options *given, size_t size, lp_group **out) {
    lp_scope_options options;
    if (!out)
        return LP_ERR_INVALID;
    *out = NULL;
    int error = lp__read_sized(&options, sizeof options, given, size);
    if (!error && (unsigned)options.priority > LP_PRIORITY_BACKGROUND)
        error = LP_ERR_INVALID;
    if (error || (error = lp_group_create(out)))
        return error;
    lp_group *scope = *out, *enclosing = options.independent ? NULL : lp__own_scope();
    scope->is_scope = true;
    scope->priority =
        (uint8_t)(options.priority || !enclosing ? options.priority : lp__inherited_priority());
    scope->scope_pool = options.pool || !enclosing ? options.pool : enclosing->scope_pool;
    if (enclosing && enclosing != &lp__no_scope) {
        lp__wait_group_retain(&enclosing->count);
        scope->enclosing = enclosing;
    }
    return 0;
}

lp_group *lp__scope_apply(lp_task_options *options, bool joins) {
    lp_group *scope = NULL;
    lp_priority inherited = LP_PRIORITY_NORMAL;
    if (options->group == &lp__no_scope) {
        options->group = NULL;
    } else if (options->group && options->group->is_scope) {
        scope = options->group;
        inherited = (lp_priority)scope->priority;
    } else if ((scope = lp__own_scope())) {
        inherited = lp__inherited_priority();
        if (joins && !options->group && scope != &lp__no_scope)
            options->group = scope;
    }
    if (options->priority == LP_PRIORITY_NORMAL)
        options->priority = inherited;
    if (scope && scope != &lp__no_scope)
        return scope;
    return options->priority == LP_PRIORITY_BACKGROUND ? &lp__no_scope : NULL;
}
