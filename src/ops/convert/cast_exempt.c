#include "ops/convert/cast_exempt.h"

#include "base/text.h"
#include "ops/saved_object.h"
#include "syntax/pickle/visit.h"

typedef struct search {
    const achar_reader *reader;
    bool *cast_exempt;
} search;

/* In our archives, only the pickle shows which entries are parts of such a tensor. */
static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    (void)err;
    const search *s = context;
    const achar_value *value = site->value, *part;
    bool has_exact_parts = achar_value_is_rebuilt(value, "tensor_quantized") ||
                           (achar_value_is_rebuilt(value, "array_view") &&
                            !achar_value_is(achar_value_argument(value, 1), ACHAR_VALUE_NONE));
    if (!achar_visit_enter(visit, site) || !has_exact_parts)
        return ACHAR_OK;
    for (size_t i = 0; (part = achar_value_argument(value, i)); i++) {
        size_t entry = achar_value_entry(part, s->reader);
        if (entry != ACHAR_NONE)
            s->cast_exempt[entry] = true;
    }
    return ACHAR_OK;
}

/* In a torch file, the parts are named after the quantized tensor. */
static bool is_part_of_quantized(const achar_reader *reader, const char *name)
{
    const char *dot = strrchr(name, '.');
    size_t owner = dot ? achar_reader_find(reader, name, (size_t)(dot - name)) : ACHAR_NONE;
    if (owner == ACHAR_NONE)
        return false;
    achar_type type = reader->table.entries[owner].view.dtype->type;
    return type >= ACHAR_QINT8 && type <= ACHAR_QUINT2X4;
}

bool achar_is_step_count(const achar_entry *entry)
{
    const char *state = strstr(entry->name, "state.");
    return !entry->view.ndim && state && achar_ends_with(state + strlen("state."), ".step");
}

achar_status achar_find_cast_exempt(const achar_reader *reader, bool resumable, bool *cast_exempt,
                                    achar_error *err)
{
    for (size_t i = 0; i < reader->table.entry_count; i++)
        cast_exempt[i] = is_part_of_quantized(reader, reader->table.entries[i].name) ||
                         (resumable && achar_is_step_count(&reader->table.entries[i]));
    achar_saved_object object;
    achar_status status = achar_saved_object_read(
        &object, reader,
        reader->format->pickle_kind == ACHAR_PICKLE_OF_ENTRIES ? reader->pickle : ACHAR_NONE, err);
    if (status == ACHAR_OK && object.pickle.root)
        status =
            achar_pickle_visit(&object.pickle, false, visit, &(search){reader, cast_exempt}, err);
    achar_saved_object_free(&object);
    return status;
}
