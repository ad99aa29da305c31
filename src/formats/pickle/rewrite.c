#include "formats/pickle/rewrite.h"

#include "base/checked.h"
#include "base/memory.h"
#include "formats/pickle/naming.h"
#include "formats/pickle/recipes.h"
#include "syntax/limits.h"
#include "syntax/pickle/write.h"

#define REBUILD "achar._rebuild"

enum {
    DESCR_BYTES_PER_STEP = 4,
    LONGEST_NAME = 255, /* of a global. Its text is no part of the graph, so short text is kept. */
};

/* A value's marks. */
enum {
    INGREDIENT = 1, /* a recipe stands for it, among other things */
    NEEDED = 2,
};

typedef struct rewriter {
    achar_reader *reader;
    achar_torch_file *file;
    achar_pickle *pickle;
    const achar_scan *scan;
    const achar_trace *trace;
    achar_recognizer recognizer;
    achar_torch_maker maker;
    uint8_t *marks, *fates; /* by value id */
    achar_buffer pending;   /* pointers to marked values whose parts are not marked yet */
} rewriter;

static achar_recipe *recipe_of(const rewriter *w, const achar_value *value)
{
    return w->recognizer.notes[value->id].recipe;
}

static void mark(rewriter *w, const achar_value *value, uint8_t bit)
{
    if (!value || w->marks[value->id] & bit)
        return;
    w->marks[value->id] |= bit;
    if (!achar_value_is_atom(value))
        achar_buffer_put(&w->pending, (const void *)&value, sizeof(achar_value *));
}

static void mark_each(rewriter *w, const achar_values *values, uint8_t bit)
{
    for (size_t i = 0; i < values->count; i++)
        mark(w, values->at[i], bit);
}

static void mark_parts(rewriter *w, const achar_value *value, uint8_t bit)
{
    if (value->kind != ACHAR_VALUE_OBJECT) {
        mark_each(w, &value->items, bit);
        return;
    }
    const achar_object *object = value->object;
    const achar_recipe *recipe = recipe_of(w, value);
    for (size_t i = 0; i < object->effects.count; i++)
        if ((recipe && achar_is_write_protection(object->effects.at[i])) == (bit == INGREDIENT))
            mark(w, object->effects.at[i], bit);
    if (recipe && bit == NEEDED) {
        mark(w, recipe->dtype, bit);
        mark(w, recipe->class, bit);
        return;
    }
    mark(w, object->callable, bit);
    mark(w, object->arguments, bit);
    mark(w, object->keywords, bit);
    mark_each(w, &object->items, bit);
    mark_each(w, &object->pairs, bit);
    mark_each(w, &object->states, bit);
}

static void mark_pending(rewriter *w, uint8_t bit)
{
    while (w->pending.size) {
        const achar_value *value;
        w->pending.size -= sizeof(achar_value *);
        memcpy((void *)&value, w->pending.data + w->pending.size, sizeof(achar_value *));
        mark_parts(w, value, bit);
    }
}

/* Every call is made, even one that the root does not hold, unless only recipes need it. */
static void mark_values(rewriter *w)
{
    const achar_traced_op *end = w->trace->at + w->trace->count;
    for (const achar_traced_op *op = w->trace->at; op < end; op++) {
        const achar_value *call = op->value;
        if (!op->is_call)
            continue;
        if (recipe_of(w, call))
            mark_parts(w, call, INGREDIENT);
        else if (achar_is_joblib_wrapper(call) && call->object->states.count)
            mark(w, call, INGREDIENT); /* An array of objects has taken its place. */
    }
    mark_pending(w, INGREDIENT);
    mark(w, w->pickle->root, NEEDED);
    for (const achar_traced_op *op = w->trace->at; op < end; op++)
        if (op->is_call && !(w->marks[op->value->id] & INGREDIENT))
            mark(w, op->value, NEEDED);
    mark_pending(w, NEEDED);
}

static bool is_droppable(const achar_value *value)
{
    return value->kind == ACHAR_VALUE_OBJECT ||
           (value->kind >= ACHAR_VALUE_OLD_STR && value->kind <= ACHAR_VALUE_GLOBAL) ||
           (value->kind == ACHAR_VALUE_STR && value->text.size > LONGEST_NAME);
}

/* Reads bytes that belong to no recipe, and so go into the new pickle. */
static achar_status fetch_range(rewriter *w, achar_value *value, achar_error *err)
{
    achar_file_range range = *value->range;
    w->pickle->size += range.size;
    char *bytes = achar_arena_array(&w->pickle->arena, range.size, 1);
    if (!bytes)
        return achar_fail_memory(err);
    value->kind = (uint8_t)range.kind;
    value->text = (achar_text){bytes, range.size};
    return achar_input_read(w->scan->input, range.offset, bytes, range.size, err);
}

/* These return NULL, or ACHAR_NONE, when memory runs out. */

static size_t add_member(rewriter *w, achar_run *run)
{
    achar_table *table = &w->reader->table;
    achar_member *member = run->index == ACHAR_NONE ? achar_table_add_member(table) : NULL;
    if (member) {
        *member = run->member;
        member->stored_size = member->size;
        run->index = table->member_count - 1;
    }
    return run->index;
}

static achar_value *new_persistent(achar_pickle *pickle, achar_value *id)
{
    achar_value *value = id ? achar_value_new(pickle, ACHAR_VALUE_PERSISTENT) : NULL;
    if (value)
        value->persistent_id = id;
    return value;
}

static achar_value *new_flag(achar_pickle *pickle, bool truth)
{
    achar_value *flag = achar_value_new(pickle, ACHAR_VALUE_BOOL);
    if (flag)
        flag->integer = truth;
    return flag;
}

static achar_value *or_none(achar_pickle *pickle, achar_value *value)
{
    return value ? value : achar_value_new(pickle, ACHAR_VALUE_NONE);
}

static achar_value *new_storage(rewriter *w, const achar_torch_storage *storage, size_t member)
{
    achar_value *id = achar_torch_make_storage_id(&w->maker, member, storage->dtype, storage->size,
                                                  storage->location);
    achar_value *value = new_persistent(w->pickle, id), *class = achar_value_item(id, 1);
    if (!achar_values_add(w->pickle, &w->pickle->persistents, &value, 1) ||
        !achar_values_add(w->pickle, &w->pickle->globals, &class, 1))
        return NULL;
    achar_text key = achar_value_item(id, 2)->text;
    size_t *place = achar_map_place(&w->file->storages, key.data, key.size);
    if (place)
        *place = member;
    return place ? value : NULL;
}

static achar_value *new_product(rewriter *w, const achar_recipe *recipe)
{
    achar_pickle *pickle = w->pickle;
    size_t member = add_member(w, recipe->run);
    if (member == ACHAR_NONE)
        return NULL;
    if (recipe->product == ACHAR_MAKES_STORAGE)
        return new_storage(w, &recipe->storage, member);
    achar_entry *entry = achar_table_add_entry(&w->reader->table);
    if (!entry)
        return NULL;
    *entry = recipe->entry;
    entry->member = member;
    achar_value *made =
        new_persistent(pickle, achar_value_new_int(pickle, (int64_t)w->file->array_count++));
    if (recipe->dtype || recipe->class)
        made = achar_value_new_call_of(
            pickle, REBUILD, "array_view",
            (achar_value *[]){made, or_none(pickle, recipe->dtype), or_none(pickle, recipe->class)},
            3);
    if (recipe->product == ACHAR_MAKES_JAX_ARRAY)
        return achar_value_new_call_of(pickle, REBUILD, "jax_array",
                                       (achar_value *[]){made, new_flag(pickle, recipe->is_weak)},
                                       2);
    if (recipe->product == ACHAR_MAKES_LEAF)
        return achar_value_new_call_of(
            pickle, REBUILD, "tensor_leaf",
            (achar_value *[]){made, new_flag(pickle, true), or_none(pickle, NULL)}, 3);
    return made;
}

static achar_status decide_fates(rewriter *w, achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < w->trace->count && status == ACHAR_OK; i++) {
        achar_value *value = w->trace->at[i].value;
        if (!value)
            continue;
        if (w->marks[value->id] == INGREDIENT) {
            w->fates[value->id] = is_droppable(value) ? ACHAR_DROPPED : ACHAR_KEPT;
        } else if (value->kind == ACHAR_VALUE_RANGE) {
            status = fetch_range(w, value, err);
        } else if (w->trace->at[i].is_call && recipe_of(w, value)) {
            const achar_value *product = new_product(w, recipe_of(w, value));
            if (!product)
                return achar_fail_memory(err);
            achar_value_become(value, product);
            w->fates[value->id] = ACHAR_REPLACED;
        }
    }
    return status;
}

static achar_status add_pickle(rewriter *w, achar_error *err)
{
    achar_buffer stream = {0};
    achar_status status = achar_pickle_replay(w->pickle, w->trace, w->fates, &stream, err);
    w->file->pickle_bytes = stream.data;
    achar_run run = {{.bytes = stream.data, .size = stream.size}, ACHAR_NONE};
    if (status == ACHAR_OK && (w->reader->pickle = add_member(w, &run)) == ACHAR_NONE)
        return achar_fail_memory(err);
    return status;
}

achar_status achar_rewrite_scanned(achar_reader *reader, achar_torch_file *file,
                                   const achar_scan *scan, achar_error *err)
{
    achar_pickle *pickle = &file->pickle;
    rewriter w = {
        .reader = reader,
        .file = file,
        .pickle = pickle,
        .scan = scan,
        .trace = &scan->trace,
        .recognizer = {.input = scan->input,
                       .arena = &reader->table.arena,
                       .notes = achar_alloc_array(pickle->value_count, sizeof(achar_note)),
                       .descr_bytes = (ACHAR_LIMIT_PATH_STEPS_FLOOR +
                                       (uint64_t)pickle->size * ACHAR_LIMIT_PATH_STEPS) *
                                      DESCR_BYTES_PER_STEP},
        .maker.pickle = pickle,
        .marks = achar_alloc_array(pickle->value_count, 1),
        .fates = achar_alloc_array(pickle->value_count, 1),
    };
    achar_status status =
        w.recognizer.notes && w.marks && w.fates ? ACHAR_OK : achar_fail_memory(err);
    for (size_t i = 0; i < w.trace->count && status == ACHAR_OK; i++)
        if (w.trace->at[i].is_call)
            status = achar_recognize_call(&w.recognizer, w.trace->at[i].value, err);
    if (status == ACHAR_OK) {
        mark_values(&w);
        status = w.pending.failed ? achar_fail_memory(err) : decide_fates(&w, err);
    }
    if (status == ACHAR_OK)
        status = add_pickle(&w, err);
    if (status == ACHAR_OK && !achar_prepare_naming(file, w.trace, w.fates))
        status = achar_fail_memory(err);
    achar_arena_free(&w.recognizer.scratch);
    achar_free(w.recognizer.notes);
    achar_buffer_free(&w.pending);
    achar_free(w.marks);
    achar_free(w.fates);
    return status;
}
