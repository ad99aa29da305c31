#include "ops/diff/diff.h"

#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "ops/diff/values.h"
#include "read/element_iter.h"
#include "tensor/numbers.h"

enum {
    SIDES = 2,
    RUN = 512,
};

typedef struct side {
    const achar_name_list *name_list;
    achar_renaming renaming;
    achar_map by_name, by_key;
    size_t *partners; /* for each row, the other side's, or ACHAR_NONE */
    achar_element_iter elements;
} side;

typedef struct comparison {
    achar_diff *diff;
    const achar_diff_options *options;
    side sides[SIDES];
} comparison;

static void count_difference(const achar_diff_options *options, double distance, double size,
                             achar_difference *difference)
{
    difference->largest = fmax(difference->largest, distance);
    difference->elements += isinf(distance) || distance > options->atol + options->rtol * size;
}

static double distance_between(double a, double b)
{
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static void compare_integers(const comparison *c, size_t count, achar_difference *difference)
{
    const achar_element_iter *left = &c->sides[0].elements, *right = &c->sides[1].elements;
    for (size_t i = 0; i < count; i++) {
        achar_integer a = achar_to_integer(left->view.dtype, achar_element_iter_at(left, i));
        achar_integer b = achar_to_integer(right->view.dtype, achar_element_iter_at(right, i));
        uint64_t gap = achar_max(a.magnitude, b.magnitude) - achar_min(a.magnitude, b.magnitude);
        count_difference(c->options,
                         a.negative == b.negative ? (double)gap
                                                  : (double)a.magnitude + (double)b.magnitude,
                         (double)b.magnitude, difference);
    }
}

static void compare_numbers(const comparison *c, size_t count, achar_difference *difference)
{
    const achar_element_iter *left = &c->sides[0].elements, *right = &c->sides[1].elements;
    size_t a_parts = achar_numbers_per_element(left->view.dtype);
    size_t b_parts = achar_numbers_per_element(right->view.dtype);
    double a[2 * RUN], b[2 * RUN];
    for (size_t done = 0; done < count; done += RUN) {
        size_t run = achar_min(RUN, count - done);
        achar_to_doubles(left->view.dtype, achar_element_iter_at(left, done), run, a);
        achar_to_doubles(right->view.dtype, achar_element_iter_at(right, done), run, b);
        for (size_t i = 0; i < run; i++) {
            double distance = distance_between(a[i * a_parts], b[i * b_parts]);
            double size = fabs(b[i * b_parts]);
            if (a_parts + b_parts > 2) {
                double imaginary = b_parts == 2 ? b[2 * i + 1] : 0;
                distance =
                    hypot(distance, distance_between(a_parts == 2 ? a[2 * i + 1] : 0, imaginary));
                size = hypot(size, imaginary);
            }
            count_difference(c->options, distance, isfinite(size) ? size : 0, difference);
        }
    }
}

static void compare_batch(const comparison *c, size_t count, achar_difference *difference)
{
    const achar_element_iter *a = &c->sides[0].elements, *b = &c->sides[1].elements;
    if (achar_dtype_equal(a->view.dtype, b->view.dtype) &&
        memcmp(a->batch.data, b->batch.data, a->batch.size) == 0)
        return;
    if (achar_dtype_is_integral(a->view.dtype) && achar_dtype_is_integral(b->view.dtype))
        compare_integers(c, count, difference);
    else if (achar_numbers_per_element(a->view.dtype))
        compare_numbers(c, count, difference);
    else
        for (size_t i = 0; i < count; i++)
            difference->elements += memcmp(achar_element_iter_at(a, i), achar_element_iter_at(b, i),
                                           a->view.dtype->size) != 0;
}

static achar_status compare_elements(comparison *c, achar_difference *difference, achar_error *err)
{
    const achar_element_iter *a = &c->sides[0].elements, *b = &c->sides[1].elements;
    size_t most = achar_max(achar_element_iter_batch_count(a), achar_element_iter_batch_count(b));
    for (size_t count = 0;;) {
        for (size_t i = 0; i < SIDES; i++) {
            c->diff->failed_side = i;
            achar_status status = achar_element_iter_next(&c->sides[i].elements, most, &count,
                                                          c->options->progress, err);
            if (status != ACHAR_OK || !count)
                return status;
        }
        compare_batch(c, count, difference);
    }
}

/* An array of Python objects is compared by its pickle. */
static achar_entry as_readable(const achar_reader *reader, const achar_entry *entry, uint64_t *size)
{
    static const int64_t stride = 1;
    achar_entry readable = *entry;
    if (entry->view.dtype->type == ACHAR_OBJECT) {
        *size = achar_member_data_size(&reader->table.members[entry->member]);
        readable.offset = 0;
        readable.view = (achar_view){
            .dtype = achar_dtype_of(ACHAR_UINT8), .ndim = 1, .shape = size, .strides = &stride};
    }
    return readable;
}

static achar_status compare_values(comparison *c, achar_difference *difference, bool *same,
                                   achar_error *err)
{
    const achar_entry *entries[] = {difference->a, difference->b};
    uint64_t sizes[SIDES] = {0};
    for (size_t i = 0; i < SIDES; i++) {
        const achar_reader *reader = c->sides[i].name_list->reader;
        achar_entry readable = as_readable(reader, entries[i], &sizes[i]);
        c->diff->failed_side = i;
        achar_status status =
            achar_element_iter_begin(&c->sides[i].elements, reader, &readable, err);
        if (status != ACHAR_OK)
            return status;
    }
    const achar_dtype *a = c->sides[0].elements.view.dtype, *b = c->sides[1].elements.view.dtype;
    bool same_type = achar_dtype_equal(a, b), objects = sizes[0] || sizes[1];
    bool numeric = achar_numbers_per_element(a) && achar_numbers_per_element(b) && !objects;
    if (sizes[0] != sizes[1] || (!numeric && !same_type))
        return ACHAR_OK;
    uint64_t all = difference->elements;
    difference->elements = 0;
    difference->largest = 0;
    achar_status status = compare_elements(c, difference, err);
    *same = !difference->elements && (same_type || c->options->tolerant);
    difference->largest = numeric ? difference->largest : NAN;
    difference->elements = objects ? all : difference->elements;
    return status;
}

static achar_status index_names(comparison *c, side *s, achar_error *err)
{
    const achar_name_list *name_list = s->name_list;
    achar_status status =
        achar_renaming_init(&s->renaming, name_list, c->options->unwrap, NULL, err);
    if (status != ACHAR_OK)
        return status;
    if (!(s->partners = achar_arena_array(&c->diff->arena, name_list->count, sizeof *s->partners)))
        return achar_fail_memory(err);
    for (size_t i = 0; i < name_list->count; i++) {
        const char *name = s->renaming.names[i], *key = name_list->rows[i].key;
        size_t *by_name = achar_map_place(&s->by_name, name, strlen(name));
        size_t *by_key = achar_map_place(&s->by_key, key, strlen(key));
        if (!by_name || !by_key)
            return achar_fail_memory(err);
        if (*by_name != ACHAR_NONE)
            return achar_fail_collision(name_list->rows[*by_name].name, name_list->rows[i].name,
                                        name, err);
        *by_name = *by_key = i;
        s->partners[i] = ACHAR_NONE;
    }
    return ACHAR_OK;
}

/* Pairs rows by their unwrapped names or, if `by_key`, by their original ones. Both are needed,
 * since a flattened file does not show where a state_dict starts and may keep a `module.`. */
static void pair_rows(side *a, side *b, bool by_key)
{
    for (size_t i = 0; i < a->name_list->count; i++) {
        const char *name = by_key ? a->name_list->rows[i].key : a->renaming.names[i];
        size_t partner = achar_map_get(by_key ? &b->by_key : &b->by_name, name, strlen(name));
        if (partner != ACHAR_NONE && a->partners[i] == ACHAR_NONE &&
            b->partners[partner] == ACHAR_NONE) {
            a->partners[i] = partner;
            b->partners[partner] = i;
        }
    }
}

static achar_difference compare_shapes(const comparison *c, size_t row)
{
    const side *a = &c->sides[0], *b = &c->sides[1];
    achar_difference difference = {
        .kind = ACHAR_REMOVED, .name = a->renaming.names[row], .a = a->name_list->rows[row].entry};
    if (a->partners[row] == ACHAR_NONE)
        return difference;
    difference.b = b->name_list->rows[a->partners[row]].entry;
    const achar_view *x = &difference.a->view, *y = &difference.b->view;
    bool same_shape = x->ndim == y->ndim &&
                      (!x->ndim || memcmp(x->shape, y->shape, x->ndim * sizeof *x->shape) == 0);
    difference.kind = same_shape ? ACHAR_CHANGED : ACHAR_RESHAPED;
    difference.elements = achar_view_elements(x);
    difference.largest = NAN;
    return difference;
}

static bool needs_reading(const achar_difference *difference)
{
    return difference->kind == ACHAR_CHANGED && !achar_entry_is_absent(difference->a) &&
           !achar_entry_is_absent(difference->b);
}

/* Checks the limit on expansion before anything is read, and sets the progress's total. */
static achar_status measure_work(comparison *c, achar_error *err)
{
    uint64_t totals[SIDES] = {0};
    achar_status status = ACHAR_OK;
    for (size_t row = 0; row < c->sides[0].name_list->count && status == ACHAR_OK; row++) {
        achar_difference pair = compare_shapes(c, row);
        for (size_t i = 0; needs_reading(&pair) && i < SIDES && status == ACHAR_OK; i++) {
            c->diff->failed_side = i;
            status =
                achar_name_list_spend(c->sides[i].name_list, i ? pair.b : pair.a, &totals[i], err);
        }
    }
    achar_progress_restart(c->options->progress, totals[0] + totals[1]);
    return status;
}

static achar_status add_difference(achar_diff *diff, achar_difference difference, achar_error *err)
{
    difference.name = achar_arena_text(&diff->arena, difference.name, strlen(difference.name));
    diff->differences[diff->count++] = difference;
    return difference.name ? ACHAR_OK : achar_fail_memory(err);
}

static achar_status compare_rows(comparison *c, achar_error *err)
{
    achar_diff *diff = c->diff;
    side *a = &c->sides[0], *b = &c->sides[1];
    pair_rows(a, b, false);
    pair_rows(a, b, true);
    diff->differences = achar_arena_array(&diff->arena, a->name_list->count + b->name_list->count,
                                          sizeof *diff->differences);
    achar_status status = diff->differences ? measure_work(c, err) : achar_fail_memory(err);
    for (size_t row = 0; row < a->name_list->count && status == ACHAR_OK; row++) {
        achar_difference difference = compare_shapes(c, row);
        bool same = false;
        if (needs_reading(&difference))
            status = compare_values(c, &difference, &same, err);
        diff->same_count += same;
        if (status == ACHAR_OK && !same)
            status = add_difference(diff, difference, err);
    }
    for (size_t row = 0; row < b->name_list->count && status == ACHAR_OK; row++) {
        achar_difference added = {.kind = ACHAR_ADDED,
                                  .name = b->renaming.names[row],
                                  .b = b->name_list->rows[row].entry};
        if (b->partners[row] == ACHAR_NONE)
            status = add_difference(diff, added, err);
    }
    return status;
}

achar_status achar_diff_files(achar_diff *diff, const achar_name_list *a, const achar_name_list *b,
                              const achar_diff_options *options, achar_error *err)
{
    *diff = (achar_diff){0};
    comparison c = {
        .diff = diff, .options = options, .sides = {{.name_list = a}, {.name_list = b}}};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < SIDES && status == ACHAR_OK; i++) {
        diff->failed_side = i;
        status = index_names(&c, &c.sides[i], err);
    }
    if (status == ACHAR_OK)
        status = compare_rows(&c, err);
    if (status == ACHAR_OK)
        status = achar_diff_values(
            diff, (const achar_reader *[]){a->reader, b->reader},
            (const achar_renaming *[]){&c.sides[0].renaming, &c.sides[1].renaming}, options, err);
    for (side *s = c.sides; s < c.sides + SIDES; s++) {
        achar_renaming_free(&s->renaming);
        achar_map_free(&s->by_name);
        achar_map_free(&s->by_key);
        achar_element_iter_free(&s->elements);
    }
    return status;
}

void achar_diff_free(achar_diff *diff)
{
    achar_free(diff->values);
    achar_arena_free(&diff->arena);
    *diff = (achar_diff){0};
}
