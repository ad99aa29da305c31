/* Each plain value is encoded in full, in a form that does not depend on the pickle protocol. A's
 * encodings are kept by name, and B's are compared with them. A shared value may have its contents
 * under only one of its names, so at the others the two files' references are followed in step. */
#include "ops/diff/values.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/cursor.h"
#include "base/memory.h"
#include "ops/saved_object.h"
#include "syntax/decimal.h"
#include "syntax/json/write.h"
#include "syntax/pickle/json.h"
#include "syntax/pickle/numpy.h"
#include "syntax/pickle/visit.h"

enum {
    DEEPEST = 8, /* nesting within one encoded value */
    WORD = 8,
    TOKEN = 1 + WORD,
    SPARE_ITEMS = 1000000, /* that lists may have beyond one for each byte of their pickle */
};

/* An encoding is a series of tokens: a tag and a word. For the tags from TEXT on, the word is the
 * size of the bytes that follow. */
enum {
    NONE,
    INTEGER,
    REAL,
    SEQUENCE,
    SET,
    ARRAY,
    OBJECT,
    TEXT,
    BYTES,
    NAME,
    OTHER
};

/* Where the contents of a value are, as seen from one of its names. */
typedef enum contents {
    IN_CODE,
    UNDER_NAME,
    ELSEWHERE,
    IN_TENSOR,
} contents;

typedef struct known_value {
    achar_text code;
    achar_value *value;
    contents contents;
    bool selected, paired;
} known_value;

typedef struct pair {
    achar_value *a, *b;
} pair;

typedef struct reference {
    pair values;
    achar_text name;
} reference;

typedef struct comparison {
    achar_diff *diff;
    const achar_diff_options *options;
    const achar_pairing *pairing;
    achar_visit *visit;
    const achar_reader *const *readers;
    bool in_b;
    achar_map by_name;                /* to a known_value of A */
    achar_map compared;               /* its keys are pairs */
    achar_buffer references, pending; /* of `reference`, and of `pair` */
    uint64_t items_left;              /* Lists that share parts could have an endless encoding. */
    achar_buffer path, name, code;
    achar_arena arena;
} comparison;

static bool put_token(comparison *c, unsigned char tag, uint64_t word)
{
    achar_buffer_put_byte(&c->code, tag);
    achar_buffer_put_le(&c->code, word, WORD);
    return true;
}

static bool put_bytes(comparison *c, unsigned char tag, achar_text bytes)
{
    if (achar_visit_spend(c->visit, bytes.size) && put_token(c, tag, bytes.size))
        achar_buffer_put(&c->code, bytes.data, bytes.size);
    return true;
}

static int by_bytes(const void *left, const void *right)
{
    const achar_text *a = left, *b = right;
    return a->size != b->size ? achar_compare(a->size, b->size) : memcmp(a->data, b->data, a->size);
}

static bool encode(comparison *c, const achar_value *value, unsigned depth);

/* A set's items are sorted, since their order varies from one process to the next. Each item is
 * `width` values: 2 for a Counter's key and count. */
static bool encode_set(comparison *c, const achar_values *items, size_t width, unsigned depth)
{
    size_t count = items->count / width;
    achar_arena arena = {0};
    achar_text *codes = achar_arena_array(&arena, count, sizeof *codes);
    bool ok = codes && put_token(c, SET, count);
    c->code.failed |= !codes;
    for (size_t i = 0, start = c->code.size; ok && i < count; i++) {
        for (size_t j = 0; ok && j < width; j++)
            ok = encode(c, items->at[i * width + j], depth + 1) && !c->code.failed;
        if (!ok)
            break;
        size_t size = c->code.size - start;
        codes[i] = (achar_text){achar_arena_copy(&arena, c->code.data + start, size), size};
        c->code.size = start;
        c->code.failed = !codes[i].data;
        ok = !c->code.failed;
    }
    if (ok)
        qsort(codes, count, sizeof *codes, by_bytes);
    for (size_t i = 0; ok && i < count; i++)
        achar_buffer_put(&c->code, codes[i].data, codes[i].size);
    achar_arena_free(&arena);
    return ok;
}

/* In older protocols, a set is a call. */
static const achar_values *set_items(const achar_value *value)
{
    if (value->kind == ACHAR_VALUE_SET || value->kind == ACHAR_VALUE_FROZENSET)
        return &value->items;
    const achar_value *list = achar_value_argument(value, 0);
    bool is_set = achar_value_is_builtin_call(value, "set") ||
                  achar_value_is_builtin_call(value, "frozenset");
    return is_set && achar_value_is(list, ACHAR_VALUE_LIST) ? &list->items : NULL;
}

/* A NumPy array of Python objects, which is no tensor but lies in the pickle. */
typedef struct object_array {
    achar_value *shape, *items; /* a tuple, and a list in C order; NULL for any other value */
} object_array;

static object_array as_object_array(const achar_value *value)
{
    if (achar_value_is_rebuilt(value, "array_view") ||
        achar_value_is_rebuilt(value, "array_masked"))
        value = achar_value_argument(value, 0);
    bool is_array = achar_value_is_rebuilt(value, "array_blank") ||
                    achar_value_is_call_of(value, "numpy._core.multiarray", "_reconstruct") ||
                    achar_value_is_call_of(value, "numpy.core.multiarray", "_reconstruct");
    /* Our state and NumPy's have these two in the same places. */
    const achar_value *state = is_array ? achar_value_state(value) : NULL;
    object_array array = {achar_value_item(state, 1), achar_value_item(state, 4)};
    bool has_objects = achar_value_is(array.shape, ACHAR_VALUE_TUPLE) &&
                       achar_value_is(array.items, ACHAR_VALUE_LIST);
    return has_objects ? array : (object_array){0};
}

static const achar_values *sequence_items(const achar_value *value)
{
    if (value->kind == ACHAR_VALUE_LIST || value->kind == ACHAR_VALUE_TUPLE)
        return &value->items;
    return achar_value_is_call_of(value, "collections", "deque") ? &value->object->items : NULL;
}

/* Returns the name of an object's class, or no text if the pickle does not show it. A wrapper
 * counts as its module. Mappings have no class, so that a model can be compared with its
 * state_dict. */
static achar_text class_of(const achar_value *value)
{
    const achar_value *inner;
    for (int i = 0; i < DEEPEST && (inner = achar_value_wrapped_module(value)); i++)
        value = inner;
    if (value->kind != ACHAR_VALUE_OBJECT || achar_value_is_mapping(value))
        return (achar_text){0};
    const achar_value *class = value->object->callable;
    if (class->kind == ACHAR_VALUE_PERSISTENT) /* torch's legacy format */
        class = achar_value_item(class->persistent_id, 1);
    achar_text name =
        achar_value_is(class, ACHAR_VALUE_GLOBAL) ? class->global->name : (achar_text){0};
    /* A call may be of a helper function, which varies with the writer and the protocol. */
    bool is_class = value->object->making != ACHAR_MADE_BY_CALL ||
                    (name.size && *name.data >= 'A' && *name.data <= 'Z');
    return is_class ? name : (achar_text){0};
}

static bool differ_in_class(const comparison *c, const achar_value *a, const achar_value *b)
{
    achar_text left = class_of(a), right = class_of(b);
    return left.size && right.size && achar_visit_spend(c->visit, left.size) &&
           by_bytes(&left, &right) != 0;
}

static bool encode_real(comparison *c, double real)
{
    uint64_t bits;
    memcpy(&bits, &real, sizeof bits);
    return put_token(c, REAL, bits);
}

/* `data` is bytes, or below protocol 3 the Latin-1 text that stands for them. */
static bool encode_bytes(comparison *c, const achar_value *data)
{
    if (!data || data->kind < ACHAR_VALUE_STR || data->kind > ACHAR_VALUE_BYTEARRAY)
        return false;
    achar_arena arena = {0};
    achar_text bytes;
    achar_status status = achar_pickled_bytes(data, &arena, &bytes, NULL);
    c->code.failed |= status == ACHAR_E_MEMORY;
    bool ok = status == ACHAR_OK && put_bytes(c, BYTES, bytes);
    achar_arena_free(&arena);
    return ok;
}

/* A NumPy number counts as the Python number that it prints as. Any other scalar is its bytes. */
static bool encode_scalar(comparison *c, const achar_value *value, const achar_value *data)
{
    achar_buffer json = {0};
    const char *text = achar_json_put_plain(&json, value) ? achar_buffer_text(&json) : NULL;
    c->code.failed |= json.failed;
    text = text ? text + (*text == '"') : ""; /* "nan" and "inf" are quoted */
    char *real_end, *integer_end;
    double real = achar_parse_double(text, &real_end);
    errno = 0;
    long long integer = strtoll(text, &integer_end, 10);
    bool ok;
    if (*text == 't' || *text == 'f')
        ok = put_token(c, INTEGER, *text == 't');
    else if (real_end > integer_end)
        ok = encode_real(c, real);
    else if (integer_end > text && !errno)
        ok = put_token(c, INTEGER, (uint64_t)integer);
    else
        ok = encode_bytes(c, data);
    achar_buffer_free(&json);
    return ok;
}

/* Appends the encoding. Returns false if the value holds a dict, a tensor or another object. */
static bool encode(comparison *c, const achar_value *value, unsigned depth)
{
    achar_pickled_array scalar;
    if (depth > DEEPEST || !achar_visit_spend(c->visit, 0))
        return false;
    if (set_items(value))
        return encode_set(c, set_items(value), 1, depth);
    object_array array = as_object_array(value);
    if (array.items)
        return put_token(c, ARRAY, 0) && encode(c, array.shape, depth + 1) &&
               encode(c, array.items, depth + 1);
    if (achar_value_is_rebuilt(value, "array_scalar"))
        return encode_scalar(c, value, achar_value_argument(value, 1));
    if (achar_as_numpy_array(value, &scalar))
        return !scalar.shape && encode_scalar(c, value, scalar.data);
    const achar_value *first = achar_value_argument(value, 0);
    if (achar_value_is_call_of(value, "collections", "Counter"))
        return achar_value_is(first, ACHAR_VALUE_DICT) && encode_set(c, &first->items, 2, depth);
    if (achar_value_is_builtin_call(value, "bytes") ||
        achar_value_is_builtin_call(value, "bytearray"))
        return first ? encode(c, first, depth + 1) : put_token(c, BYTES, 0);
    if (achar_value_is_call_of(value, "_codecs", "encode"))
        return encode_bytes(c, first);
    switch (value->kind) {
    case ACHAR_VALUE_NONE:
        return put_token(c, NONE, 0);
    case ACHAR_VALUE_BOOL:
    case ACHAR_VALUE_INT:
        return put_token(c, INTEGER, (uint64_t)value->integer);
    case ACHAR_VALUE_FLOAT:
        return encode_real(c, value->real);
    case ACHAR_VALUE_STR:
    case ACHAR_VALUE_OLD_STR:
        return put_bytes(c, TEXT, value->text);
    case ACHAR_VALUE_BYTES:
    case ACHAR_VALUE_BYTEARRAY:
        return put_bytes(c, BYTES, value->text);
    case ACHAR_VALUE_BIG_INT:
    case ACHAR_VALUE_DECIMAL_INT:
        return put_bytes(c, OTHER, value->text);
    case ACHAR_VALUE_GLOBAL: /* without its module, which depends on the protocol */
        return put_bytes(c, NAME, value->global->name);
    case ACHAR_VALUE_LIST:
        if (value->items.count > c->items_left)
            return false;
        c->items_left -= value->items.count;
        __attribute__((fallthrough));
    case ACHAR_VALUE_TUPLE:
        (void)put_token(c, SEQUENCE, value->items.count);
        for (size_t i = 0; i < value->items.count; i++)
            if (!encode(c, value->items.at[i], depth + 1))
                return false;
        return true;
    default:
        return false;
    }
}

static double number_at(const char *token)
{
    uint64_t word = achar_load_le((const unsigned char *)token + 1, WORD);
    double real;
    memcpy(&real, &word, sizeof real);
    return *token == REAL ? real : (double)(int64_t)word;
}

/* The tolerances apply if either number is a float, so that they never hide another epoch. */
static bool agree(const achar_diff_options *options, achar_text a, achar_text b)
{
    if (a.size != b.size)
        return false;
    for (size_t at = 0, size; at < a.size; at += size) {
        const char *x = a.data + at, *y = b.data + at;
        size = TOKEN + (*x >= TEXT ? achar_load_le((const unsigned char *)x + 1, WORD) : 0);
        if (memcmp(x, y, size) == 0)
            continue;
        if (!(*x == REAL && (*y == REAL || *y == INTEGER)) && !(*x == INTEGER && *y == REAL))
            return false;
        double left = number_at(x), right = number_at(y);
        bool is_close =
            isfinite(right) && fabs(left - right) <= options->atol + options->rtol * fabs(right);
        if (!is_close && !(isnan(left) && isnan(right)))
            return false;
    }
    return true;
}

static const char *summarize(achar_arena *arena, const achar_value *value)
{
    achar_buffer json = {0};
    object_array array = as_object_array(value);
    value = array.items ? array.items : value;
    if (!achar_json_put_plain(&json, value)) {
        achar_text class = class_of(value);
        char summary[128] = "<an object>";
        if (sequence_items(value))
            (void)snprintf(summary, sizeof summary, "<%u items>",
                           (unsigned)sequence_items(value)->count);
        else if (class.size)
            (void)snprintf(summary, sizeof summary, "<%.*s object>",
                           (int)achar_min(class.size, 100), class.data);
        achar_json_put_text(&json, summary);
    }
    const char *text = json.failed ? NULL : achar_arena_text(arena, (char *)json.data, json.size);
    achar_buffer_free(&json);
    return text;
}

static bool add_difference(comparison *c, const achar_value *a, const achar_value *b)
{
    achar_diff *diff = c->diff;
    achar_value_difference *values =
        achar_grow(diff->values, &diff->value_capacity, diff->value_count + 1, sizeof *values);
    if (!values)
        return false;
    diff->values = values;
    achar_value_difference added = {
        achar_arena_text(&diff->arena, (const char *)c->name.data, c->name.size),
        summarize(&diff->arena, a), summarize(&diff->arena, b)};
    values[diff->value_count++] = added;
    return added.name && added.a && added.b;
}

/* Notes that the pair is being compared, and returns false if it was before. */
static bool is_new_pair(comparison *c, pair values)
{
    if (achar_map_get(&c->compared, &values, sizeof values) != ACHAR_NONE)
        return false;
    const pair *key = achar_arena_copy(&c->arena, &values, sizeof values);
    size_t *place = key ? achar_map_place(&c->compared, key, sizeof values) : NULL;
    if (place)
        *place = 0;
    c->pending.failed |= !place;
    return place != NULL;
}

/* Returns the index of an archive's tensor, around which there may be a call, or ACHAR_NONE. */
static size_t entry_of(const achar_value *tensor, const achar_reader *reader)
{
    const achar_value *inner = achar_value_argument(tensor, 0);
    return achar_value_entry(inner ? inner : tensor, reader);
}

/* Whether B lists another tensor than its own under the name that A's has. */
static bool are_listed_apart(const comparison *c, pair tensors)
{
    size_t a = entry_of(tensors.a, c->readers[0]), b = entry_of(tensors.b, c->readers[1]);
    if (a == ACHAR_NONE || b == ACHAR_NONE)
        return false;
    const char *name = c->readers[0]->table.entries[a].name;
    size_t namesake = achar_reader_find(c->readers[1], name, strlen(name));
    return namesake != ACHAR_NONE && namesake != b;
}

static bool is_listed(const comparison *c)
{
    return achar_reader_find(c->readers[c->in_b], (const char *)c->path.data, c->path.size) !=
           ACHAR_NONE;
}

/* Compares what the files have under `name`. Returns false when memory runs out. */
static bool compare(comparison *c, const known_value *a, const known_value *b)
{
    pair values = {a->value, b->value};
    bool alike = a->contents == b->contents && a->contents != ELSEWHERE;
    if (alike && a->contents == IN_TENSOR && !is_listed(c) && are_listed_apart(c, values))
        return !a->selected || !b->selected || add_difference(c, a->value, b->value);
    if (alike && a->contents != IN_CODE)
        (void)is_new_pair(c, values);
    bool has_tensor = a->contents == IN_TENSOR || b->contents == IN_TENSOR;
    if (!a->selected || !b->selected ||
        (has_tensor && a->contents != ELSEWHERE && b->contents != ELSEWHERE))
        return true;
    if (alike || achar_value_is_atom(a->value) || achar_value_is_atom(b->value))
        return (agree(c->options, a->code, b->code) && !differ_in_class(c, a->value, b->value)) ||
               add_difference(c, a->value, b->value);
    if (achar_map_get(&c->compared, &values, sizeof values) != ACHAR_NONE)
        return true;
    reference later = {values,
                       {achar_arena_copy(&c->arena, c->name.data, c->name.size), c->name.size}};
    achar_buffer_put(&c->references, &later, sizeof later);
    return later.name.data && !c->references.failed;
}

/* Stores the value under `name` for A, or compares it for B. Paths with the same name, as the keys
 * 1 and "1" have, are paired in order. Returns false when memory runs out. */
static bool record(comparison *c, known_value met)
{
    while (!c->name.failed && achar_visit_spend(c->visit, c->name.size)) {
        size_t found = achar_map_get(&c->by_name, c->name.data, c->name.size);
        known_value *known = found == ACHAR_NONE ? NULL : (known_value *)found;
        if (known && c->in_b && !known->paired) {
            known->paired = true;
            return compare(c, known, &met);
        }
        if (known) {
            achar_buffer_put_byte(&c->name, '~');
            continue;
        }
        if (c->in_b)
            return true;
        met.code.data = achar_arena_copy(&c->arena, met.code.data, met.code.size);
        known = achar_arena_copy(&c->arena, &met, sizeof met);
        const char *name = achar_arena_copy(&c->arena, c->name.data, c->name.size);
        size_t *place = met.code.data && known && name
                            ? achar_map_place(&c->by_name, name, c->name.size)
                            : NULL;
        if (place)
            *place = (uintptr_t)known;
        return place != NULL;
    }
    return !c->name.failed;
}

/* Code that is stored by value carries identifiers that differ from one process to the next. */
static bool is_code(achar_value *value)
{
    const achar_value *function =
        value->kind == ACHAR_VALUE_OBJECT ? value->object->callable : NULL;
    achar_text module = achar_value_is(function, ACHAR_VALUE_GLOBAL) ? function->global->module
                                                                     : achar_text_over("");
    if (achar_value_is_tensor(value) || as_object_array(value).items ||
        achar_value_is_rebuilt(value, "array_scalar") || achar_value_is_rebuilt(value, "frame_"))
        return false;
    return achar_text_starts(module, "dill.") || achar_text_starts(module, "cloudpickle.") ||
           achar_value_is_rebuilt(value, "");
}

static bool is_tensor(achar_value *value)
{
    return achar_value_is_tensor(value) && !as_object_array(value).items &&
           !achar_value_is_rebuilt(value, "array_scalar");
}

static bool is_skipped(const achar_site *site)
{
    const achar_path *path = site->path;
    return is_code(site->value) ||
           (path && (path->is_key ||
                     (path->mapping && achar_value_is_string(path->slot[-1], "_metadata"))));
}

static bool follow(comparison *c, achar_value *a, achar_value *b)
{
    if (a && b)
        achar_buffer_put(&c->pending, &(pair){a, b}, sizeof(pair));
    return achar_visit_spend(c->visit, 0) && !a == !b;
}

static bool follow_all(comparison *c, const achar_values *a, const achar_values *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = follow(c, a->at[i], b->at[i]);
    return same;
}

/* Compares two values but for their parts, which it leaves pending. Tensors that get here share no
 * name, so nothing has compared them. */
static bool match(comparison *c, achar_value *a, achar_value *b)
{
    if (is_code(a) && is_code(b))
        return true;
    if (is_tensor(a) || is_tensor(b))
        return false;
    if (sequence_items(a) && sequence_items(b))
        return follow_all(c, sequence_items(a), sequence_items(b));
    c->code.size = 0;
    bool has_code = encode(c, a, 0);
    size_t size = c->code.size;
    if (has_code && encode(c, b, 0) && !c->code.failed) {
        const char *codes = (const char *)c->code.data;
        return agree(c->options, (achar_text){codes, size},
                     (achar_text){codes + size, c->code.size - size});
    }
    if (a->kind != b->kind || achar_value_is_atom(a))
        return false;
    if (a->kind == ACHAR_VALUE_PERSISTENT)
        return follow(c, a->persistent_id, b->persistent_id);
    if (a->kind != ACHAR_VALUE_OBJECT)
        return a->kind >= ACHAR_VALUE_TUPLE && follow_all(c, &a->items, &b->items);
    const achar_object *x = a->object, *y = b->object;
    return x && y && follow(c, x->callable, y->callable) && follow(c, x->arguments, y->arguments) &&
           follow(c, x->keywords, y->keywords) && follow_all(c, &x->items, &y->items) &&
           follow_all(c, &x->pairs, &y->pairs) && follow_all(c, &x->states, &y->states) &&
           follow_all(c, &x->effects, &y->effects);
}

/* Compares what the references lead to. It is a visitor so that it has a limit on its steps. */
static achar_status follow_references(achar_visit *visit, const achar_site *site, void *context,
                                      achar_error *err)
{
    (void)site;
    comparison *c = context;
    c->visit = visit;
    const reference *references = (const reference *)c->references.data;
    for (size_t i = 0; i < c->references.size / sizeof *references; i++) {
        pair next = references[i].values;
        bool same = follow(c, next.a, next.b);
        while (c->pending.size && !c->pending.failed) {
            c->pending.size -= sizeof next;
            memcpy(&next, c->pending.data + c->pending.size, sizeof next);
            if (achar_value_is_atom(next.a) || is_new_pair(c, next))
                same &= match(c, next.a, next.b);
        }
        c->name.size = 0;
        achar_buffer_put(&c->name, references[i].name.data, references[i].name.size);
        if (c->pending.failed || c->code.failed || c->name.failed ||
            (!same && !add_difference(c, references[i].values.a, references[i].values.b)))
            return achar_fail_memory(err);
    }
    return ACHAR_OK;
}

/* A value has to be in both files, so it is enough to ask about it in one that has the prefix. */
static bool is_selected(const comparison *c)
{
    bool asks_b = c->pairing->lost_prefixes[0];
    return c->in_b != asks_b ||
           achar_selection_takes(&c->pairing->selection, (const char *)c->path.data,
                                 (const char *)c->name.data);
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    comparison *c = context;
    achar_value *value = site->value;
    const achar_path *path = site->path;
    if (is_skipped(site))
        return ACHAR_OK;
    c->visit = visit;
    c->code.size = 0;
    object_array array = as_object_array(value);
    contents contents = UNDER_NAME;
    if (is_tensor(value)) {
        contents = IN_TENSOR;
        (void)put_token(c, OBJECT, 0);
    } else if (encode(c, value, 0)) {
        contents = IN_CODE;
        if (!site->aside)
            achar_visit_found(visit);
    } else if (array.items) {
        /* As for a sequence below, which leaves the array's shape. */
        c->code.size = 0;
        (void)(put_token(c, ARRAY, 1) && encode(c, array.shape, 0));
        (void)achar_visit_enter(visit, &(achar_site){array.items, path, site->aside, site->owned});
    } else {
        /* Its items are compared under their own names, which leaves a sequence's length. */
        const achar_values *items = sequence_items(value);
        c->code.size = 0;
        (void)put_token(c, items ? SEQUENCE : OBJECT, items ? items->count : 0);
        /* A set's items have no stable names. */
        if (!set_items(value) && !achar_visit_enter(visit, site))
            contents = ELSEWHERE;
        /* An object's state is visited under the object's own name. */
        if (!items && (!path || !path->slot || *path->slot != value))
            return c->code.failed ? achar_fail_memory(err) : ACHAR_OK;
    }
    achar_visit_path_name(visit, path, &c->path);
    if (c->path.failed || c->code.failed)
        return achar_fail_memory(err);
    /* An archive does not list every name of a tensor, and only those that it lists are compared.
     */
    if (contents == IN_TENSOR && !is_new_pair(c, (pair){value, NULL}) && !is_listed(c))
        contents = ELSEWHERE;
    (void)achar_rename(&c->pairing->renamings[c->in_b],
                       (achar_text){(const char *)c->path.data, c->path.size}, 0, &c->name);
    if (c->name.failed)
        return achar_fail_memory(err);
    known_value met = {.code = {(const char *)c->code.data, c->code.size},
                       .value = value,
                       .contents = contents,
                       .selected = is_selected(c)};
    return record(c, met) ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status compare_pickles(comparison *c, const achar_reader *const readers[2],
                                    const size_t members[2], achar_error *err)
{
    if (members[0] == ACHAR_NONE || members[1] == ACHAR_NONE)
        return ACHAR_OK;
    achar_saved_object objects[2] = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < 2 && status == ACHAR_OK; i++) {
        c->diff->failed_side = i;
        status = achar_saved_object_read(&objects[i], readers[i], members[i], err);
    }
    bool differ =
        status == ACHAR_OK && (objects[0].size != objects[1].size ||
                               memcmp(objects[0].bytes, objects[1].bytes, objects[0].size) != 0);
    for (size_t i = 0; differ && i < 2 && status == ACHAR_OK; i++) {
        c->diff->failed_side = i;
        c->in_b = i;
        achar_pickle *pickle = &objects[i].pickle;
        /* The size decides whether a pickle counts as tangled, which should hold for both. */
        pickle->size = achar_max(objects[0].pickle.size, objects[1].pickle.size);
        c->items_left = SPARE_ITEMS + pickle->size;
        status =
            achar_unwrap_param_names(pickle, &c->pairing->renamings[i], true, &(bool){false}, err);
        if (status == ACHAR_OK)
            status = achar_pickle_visit(pickle, true, visit, c, err);
    }
    if (status == ACHAR_OK && c->references.size) {
        if (!sequence_items(objects[0].pickle.root)) /* which has no name to be paired by */
            (void)is_new_pair(c, (pair){objects[0].pickle.root, objects[1].pickle.root});
        status = achar_pickle_visit(&objects[1].pickle, true, follow_references, c, err);
    }
    c->references.size = 0;
    achar_map_free(&c->compared);
    achar_map_free(&c->by_name);
    achar_saved_object_free(&objects[0]);
    achar_saved_object_free(&objects[1]);
    return status;
}

achar_status achar_diff_values(achar_diff *diff, const achar_reader *const readers[2],
                               const achar_pairing *pairing, const achar_diff_options *options,
                               achar_error *err)
{
    comparison c = {.diff = diff, .options = options, .pairing = pairing, .readers = readers};
    achar_status status =
        compare_pickles(&c, readers, (size_t[]){readers[0]->pickle, readers[1]->pickle}, err);
    if (status == ACHAR_OK) /* the modules' extra state */
        status =
            compare_pickles(&c, readers, (size_t[]){readers[0]->modules, readers[1]->modules}, err);
    achar_buffer_free(&c.references);
    achar_buffer_free(&c.pending);
    achar_buffer_free(&c.path);
    achar_buffer_free(&c.name);
    achar_buffer_free(&c.code);
    achar_arena_free(&c.arena);
    return status;
}
