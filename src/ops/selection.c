#include "ops/selection.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/error.h"
#include "ops/object_info.h"

typedef struct achar_pattern {
    const char *glob;
    bool excludes, on_new_names;
} pattern;

/* Also tries an exact match, so that a name with brackets needs no escaping. */
static bool matches(const pattern *p, const char *old_name, const char *new_name)
{
    const char *name = p->on_new_names ? new_name : old_name;
    return strcmp(p->glob, name) == 0 || fnmatch(p->glob, name, 0) == 0;
}

static bool matches_any(const pattern *p, const achar_name_list *name_list,
                        const achar_renaming *renaming)
{
    for (size_t i = 0; i < name_list->count; i++)
        if (matches(p, name_list->rows[i].key, renaming->names[i]))
            return true;
    return false;
}

/* Fails for a glob that matches no tensor, unless it excludes what the file does not have at all.
 */
static achar_status check_unmatched(const char *glob, bool excludes,
                                    const achar_name_list *name_list,
                                    const achar_renaming *renaming, achar_error *err)
{
    char inner[1024];
    (void)snprintf(inner, sizeof inner, "%s.*", glob);
    const pattern itself = {.glob = glob}, contents = {.glob = inner};
    if (matches_any(&contents, name_list, renaming) ||
        matches_any(&(pattern){.glob = inner, .on_new_names = true}, name_list, renaming))
        return achar_fail(
            err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
            "no tensor's name matches '%.150s', which is a container; '%.150s' matches its tensors",
            glob, inner);
    achar_object_info info;
    bool is_plain = false;
    if (achar_object_info_read(&info, name_list->reader, NULL) == ACHAR_OK)
        for (size_t i = 0; i < info.value_count && !is_plain; i++) {
            const char *name = info.values[i].name;
            is_plain = matches(&itself, name, name) || matches(&contents, name, name);
        }
    achar_object_info_free(&info);
    if (excludes && !is_plain)
        return ACHAR_OK;
    if (is_plain)
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "no tensor's name matches '%.300s', only a plain value's%s", glob,
                          excludes ? "; --weights-only leaves all of those behind" : "");
    (void)snprintf(inner, sizeof inner, "%s%s%s", *glob == '*' ? "" : "*", glob,
                   achar_ends_with(glob, "*") ? "" : "*");
    if (matches_any(&contents, name_list, renaming))
        return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "no tensor's name matches '%.150s'; a pattern covers the whole name, so "
                          "try '%.150s'",
                          glob, inner);
    return achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                      "no tensor's name matches '%.300s'; `achar ls FILE` lists them", glob);
}

achar_status achar_selection_init(achar_selection *selection, const achar_name_list *name_list,
                                  const achar_renaming *renaming, achar_globs select,
                                  achar_globs exclude, achar_arena *arena, achar_error *err)
{
    size_t selecting = select.count;
    *selection = (achar_selection){.count = selecting + exclude.count, .takes_all = !selecting};
    if (!(selection->patterns = achar_arena_array(arena, selection->count, sizeof(pattern))))
        return achar_fail_memory(err);
    for (size_t i = 0; i < selection->count; i++) {
        pattern *p = &selection->patterns[i];
        p->excludes = i >= selecting;
        p->glob = p->excludes ? exclude.at[i - selecting] : select.at[i];
        p->on_new_names = !matches_any(p, name_list, renaming);
        if (!p->on_new_names || matches_any(p, name_list, renaming))
            continue;
        achar_status status = check_unmatched(p->glob, p->excludes, name_list, renaming, err);
        if (status != ACHAR_OK)
            return status;
        selection->unmatched = p->glob;
    }
    return ACHAR_OK;
}

bool achar_selection_takes(const achar_selection *selection, const char *old_name,
                           const char *new_name)
{
    bool taken = selection->takes_all;
    for (const pattern *p = selection->patterns; p < selection->patterns + selection->count; p++)
        if (matches(p, old_name, new_name))
            taken = !p->excludes;
    return taken;
}
