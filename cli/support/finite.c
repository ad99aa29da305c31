#include "support/finite.h"

#include <inttypes.h>

#include "base/error.h"
#include "base/memory.h"
#include "ops/notes.h"
#include "read/name_list.h"
#include "support/print.h"
#include "syntax/json/write.h"

/* A verdict is one of these, perhaps with REPEATED. The history has all that a tensor has had. */
enum {
    FINITE = 1 << 0,
    FAULTY = 1 << 1,
    ALLOWED = 1 << 2,
    UNSCANNED = 1 << 3,
    REPEATED = 1 << 4,
};

void cli_history_free(cli_history *history)
{
    achar_map_free(&history->tensors);
    achar_arena_free(&history->arena);
    *history = (cli_history){0};
}

/* Returns the tensor's flags, or NULL when memory runs out. */
static size_t *recall(cli_history *history, size_t place, const char *name)
{
    achar_buffer key = {0};
    achar_buffer_printf(&key, "%zu %s", place, name);
    const void *kept = key.failed ? NULL : key.data;
    bool is_new = kept && achar_map_get(&history->tensors, kept, key.size) == ACHAR_NONE;
    if (is_new)
        kept = achar_arena_copy(&history->arena, kept, key.size);
    size_t *flags = kept ? achar_map_place(&history->tensors, kept, key.size) : NULL;
    if (flags && is_new)
        *flags = 0;
    achar_buffer_free(&key);
    return flags;
}

static unsigned char judge(const achar_scanned *tensor, bool may_be_infinite)
{
    if (tensor->is_opaque)
        return UNSCANNED;
    if (tensor->nans || (tensor->infinities && !may_be_infinite))
        return FAULTY;
    return tensor->infinities ? ALLOWED : FINITE;
}

achar_status cli_check_finite(cli_finiteness *found, const achar_reader *reader,
                              cli_history *history, size_t place, achar_progress *progress,
                              achar_error *err)
{
    size_t count;
    achar_status status = achar_count_not_finite(reader, &found->tensors, &count, progress, err);
    if (status != ACHAR_OK)
        return status;
    if (!(found->verdicts = achar_alloc_array(count, 1)))
        return achar_fail_memory(err);
    achar_notes notes = {0};
    achar_notes_add(&notes, reader);
    found->is_all_finite = true;
    for (; found->count < count; found->count++) {
        const achar_scanned *tensor = &found->tensors[found->count];
        size_t *past = recall(history, place, tensor->entry->name);
        if (!past)
            return achar_fail_memory(err);
        bool is_vouched_for = achar_notes_say_finite(&notes) || *past & ALLOWED;
        unsigned char verdict = judge(tensor, is_vouched_for && !(*past & FINITE));
        found->verdicts[found->count] = verdict | (*past & verdict ? REPEATED : 0);
        found->fault_count += verdict == FAULTY;
        found->is_all_finite &= verdict == FINITE;
        *past |= verdict;
    }
    return ACHAR_OK;
}

void cli_finiteness_free(cli_finiteness *found)
{
    achar_free(found->tensors);
    achar_free(found->verdicts);
}

void cli_say_finiteness(const cli_finiteness *found, const char *path)
{
    for (size_t i = 0; i < found->count; i++) {
        const achar_scanned *tensor = &found->tensors[i];
        const achar_entry *entry = tensor->entry;
        unsigned char verdict = found->verdicts[i];
        if (!(verdict & FAULTY) && verdict & (FINITE | REPEATED))
            continue;
        achar_buffer line = {0};
        if (path)
            achar_buffer_printf(&line, "%s: ", path);
        if (verdict & UNSCANNED)
            achar_buffer_printf(&line, "not scanned: %s: its type is %s", entry->name,
                                entry->view.dtype->name);
        else
            achar_buffer_printf(&line, "%s: %s: %" PRIu64 " NaN and %" PRIu64 " infinite of %s",
                                verdict & FAULTY ? "not finite" : "allowed as a mask or a bound",
                                entry->name, tensor->nans, tensor->infinities,
                                cli_count(achar_view_elements(&entry->view), "element").text);
        cli_say_buffer(&line);
    }
}

static void put_tensors(achar_buffer *json, const char *key, const cli_finiteness *found,
                        unsigned char verdict)
{
    achar_json_begin(json, key, '[');
    for (size_t i = 0; i < found->count; i++) {
        const achar_scanned *tensor = &found->tensors[i];
        if (!(found->verdicts[i] & verdict))
            continue;
        achar_json_new_line(json, 1);
        achar_json_begin(json, NULL, '{');
        achar_json_add_text(json, "name", tensor->entry->name);
        if (!tensor->is_opaque) {
            achar_json_add_text(json, "message",
                                tensor->nans ? "it has a NaN" : "it has an infinity");
            achar_json_add_unsigned(json, "nan", tensor->nans);
            achar_json_add_unsigned(json, "inf", tensor->infinities);
        }
        cli_put_type(json, &tensor->entry->view);
        achar_json_end(json, "}");
    }
    achar_json_end(json, "]");
}

void cli_put_finiteness(achar_buffer *json, const cli_finiteness *found)
{
    put_tensors(json, "not_finite", found, FAULTY);
    put_tensors(json, "allowed", found, ALLOWED);
    put_tensors(json, "unscanned", found, UNSCANNED);
}
