#include "ops/diff/diff.h"

#include <math.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/memory.h"
#include "ops/diff/values.h"
#include "read/element_iter.h"
#include "tensor/numbers.h"

enum {
    SIDES = ACHAR_SIDES,
    RUN = 512,
};

typedef struct side {
    const achar_name_list *name_list;
    achar_element_iter elements;
    size_t *first_pairs; /* for the first row of each tensor, the first pair that has it */
} side;

typedef struct comparison {
    achar_diff *diff;
    const achar_diff_options *options;
    side sides[SIDES];
    achar_pairing pairing;
    achar_difference **outcomes; /* for each pair, the difference that shows it, or NULL */
    /* The squared norms of the tensor in A and of its change. A double's square needs the range. */
    long double before, change;
} comparison;

static void count_difference(const achar_diff_options *options, double distance, double size,
                             achar_difference *difference)
{
    difference->largest = distance > difference->largest ? distance : difference->largest;
    difference->elements += isinf(distance) || distance > options->atol + options->rtol * size;
}

static long double sum_squares(const double *numbers, size_t count)
{
    long double sum = 0;
    for (const double *x = numbers; x < numbers + count; x++)
        if (isfinite(*x))
            sum += (long double)*x * *x;
    return sum;
}

/* Adds a run of A's elements to its norm, and leaves them in `numbers`. */
static void read_before(comparison *c, size_t start, size_t count, double *numbers)
{
    const achar_element_iter *a = &c->sides[0].elements;
    achar_to_doubles(a->view.dtype, achar_element_iter_at(a, start), count, numbers);
    c->before += sum_squares(numbers, count * achar_numbers_per_element(a->view.dtype));
}

static void add_to_norm(comparison *c, size_t count)
{
    double numbers[2 * RUN];
    for (size_t done = 0; done < count; done += RUN)
        read_before(c, done, achar_min(RUN, count - done), numbers);
}

static double distance_between(double a, double b)
{
    if (a == b || (isnan(a) && isnan(b)))
        return 0;
    return isfinite(a) && isfinite(b) ? fabs(a - b) : INFINITY;
}

static void compare_integers(comparison *c, size_t count, achar_difference *difference)
{
    const achar_element_iter *left = &c->sides[0].elements, *right = &c->sides[1].elements;
    for (size_t i = 0; i < count; i++) {
        achar_integer a = achar_to_integer(left->view.dtype, achar_element_iter_at(left, i));
        achar_integer b = achar_to_integer(right->view.dtype, achar_element_iter_at(right, i));
        uint64_t gap = achar_max(a.magnitude, b.magnitude) - achar_min(a.magnitude, b.magnitude);
        double distance =
            a.negative == b.negative ? (double)gap : (double)a.magnitude + (double)b.magnitude;
        count_difference(c->options, distance, (double)b.magnitude, difference);
        c->change += distance * distance;
    }
    add_to_norm(c, count);
}

/* A real number has an imaginary part of 0. */
typedef struct number {
    double real, imaginary;
} number;

static number number_at(const double *numbers, size_t parts, size_t index)
{
    return (number){numbers[index * parts], parts == 2 ? numbers[2 * index + 1] : 0};
}

static bool is_nan(number x)
{
    return isnan(x.real) || isnan(x.imaginary);
}

static bool is_infinite(number x)
{
    return !is_nan(x) && (isinf(x.real) || isinf(x.imaginary));
}

/* For numbers whose distance is infinite as a double, which it may be though both are finite. */
static long double square_far_distance(number a, number b)
{
    long double real = (long double)a.real - b.real;
    long double imaginary = (long double)a.imaginary - b.imaginary;
    long double square = real * real + imaginary * imaginary;
    return isnan(square) ? INFINITY : square;
}

static void compare_numbers(comparison *c, size_t count, achar_difference *difference)
{
    const achar_element_iter *left = &c->sides[0].elements, *right = &c->sides[1].elements;
    size_t a_parts = achar_numbers_per_element(left->view.dtype);
    size_t b_parts = achar_numbers_per_element(right->view.dtype);
    double as[2 * RUN], bs[2 * RUN], distances[RUN];
    for (size_t done = 0; done < count; done += RUN) {
        size_t run = achar_min(RUN, count - done);
        read_before(c, done, run, as);
        achar_to_doubles(right->view.dtype, achar_element_iter_at(right, done), run, bs);
        for (size_t i = 0; i < run; i++) {
            number a = number_at(as, a_parts, i), b = number_at(bs, b_parts, i);
            double distance = distance_between(a.real, b.real), size = fabs(b.real);
            if (a_parts + b_parts > 2) {
                distance = hypot(distance, distance_between(a.imaginary, b.imaginary));
                size = hypot(size, b.imaginary);
            }
            count_difference(c->options, distance, isfinite(size) ? size : 0, difference);
            distances[i] = distance;
            if (isinf(distance)) {
                if (!isinf(c->change))
                    c->change += square_far_distance(a, b);
                difference->new_nans += is_nan(b) && !is_nan(a);
                difference->new_infinities += is_infinite(b) && !is_infinite(a);
            }
        }
        c->change += sum_squares(distances, run);
    }
}

static void compare_batch(comparison *c, size_t count, achar_difference *difference)
{
    const achar_element_iter *a = &c->sides[0].elements, *b = &c->sides[1].elements;
    if (achar_dtype_is_integral(a->view.dtype) && achar_dtype_is_integral(b->view.dtype))
        compare_integers(c, count, difference);
    else if (achar_numbers_per_element(a->view.dtype))
        compare_numbers(c, count, difference);
    else
        for (size_t i = 0; i < count; i++)
            difference->elements += memcmp(achar_element_iter_at(a, i), achar_element_iter_at(b, i),
                                           a->view.dtype->size) != 0;
}

/* Most tensors that begin alike are alike, so the batches up to the first that differs are only
 * compared as bytes. `skipped` gets their size. */
static achar_status compare_elements(comparison *c, achar_difference *difference, uint64_t *skipped,
                                     achar_error *err)
{
    const achar_element_iter *a = &c->sides[0].elements, *b = &c->sides[1].elements;
    size_t most = achar_max(achar_element_iter_batch_count(a), achar_element_iter_batch_count(b));
    bool is_alike = achar_dtype_equal(a->view.dtype, b->view.dtype);
    for (size_t count = 0;;) {
        for (size_t i = 0; i < SIDES; i++) {
            c->diff->failed_side = i;
            achar_status status = achar_element_iter_next(&c->sides[i].elements, most, &count,
                                                          c->options->progress, err);
            if (status != ACHAR_OK || !count)
                return status;
        }
        is_alike = is_alike && memcmp(a->batch.data, b->batch.data, a->batch.size) == 0;
        if (is_alike)
            *skipped = a->position;
        else
            compare_batch(c, count, difference);
    }
}

/* Completes A's norm with its first `skipped` bytes, and sets `relative`. */
static achar_status relate_change(comparison *c, achar_difference *difference, uint64_t skipped,
                                  achar_error *err)
{
    achar_element_iter *a = &c->sides[0].elements;
    achar_status status = ACHAR_OK;
    c->diff->failed_side = 0;
    for (a->position = 0, a->end = skipped; status == ACHAR_OK && a->position < a->end;) {
        size_t count;
        status = achar_element_iter_next(a, achar_element_iter_batch_count(a), &count, NULL, err);
        if (status == ACHAR_OK) {
            add_to_norm(c, count);
            status = achar_progress_poll(c->options->progress, err);
        }
    }
    difference->relative = c->change > 0 ? (double)(sqrtl(c->change) / sqrtl(c->before)) : 0;
    return status;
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
    uint64_t all = difference->elements, skipped = 0;
    difference->elements = 0;
    difference->largest = 0;
    c->before = c->change = 0;
    achar_status status = compare_elements(c, difference, &skipped, err);
    *same = !difference->elements && (same_type || c->options->tolerant);
    difference->largest = numeric ? difference->largest : NAN;
    difference->elements = objects ? all : difference->elements;
    return status == ACHAR_OK && numeric && !*same ? relate_change(c, difference, skipped, err)
                                                   : status;
}

static bool have_same_shape(const achar_entry *a, const achar_entry *b)
{
    const achar_view *x = &a->view, *y = &b->view;
    return x->ndim == y->ndim &&
           (!x->ndim || memcmp(x->shape, y->shape, x->ndim * sizeof *x->shape) == 0);
}

static achar_difference compare_shapes(const achar_pair *pair)
{
    const achar_entry *a = pair->rows[0] ? pair->rows[0]->entry : NULL;
    const achar_entry *b = pair->rows[1] ? pair->rows[1]->entry : NULL;
    achar_difference difference = {
        .kind = a ? ACHAR_REMOVED : ACHAR_ADDED, .a = a, .b = b, .largest = NAN, .relative = NAN};
    if (a && b) {
        difference.kind = have_same_shape(a, b) ? ACHAR_CHANGED : ACHAR_RESHAPED;
        difference.elements = achar_view_elements(&a->view);
    }
    return difference;
}

static bool needs_reading(const achar_difference *difference)
{
    return difference->kind == ACHAR_CHANGED && !achar_entry_is_absent(difference->a) &&
           !achar_entry_is_absent(difference->b);
}

static const achar_row *tensor_of(const achar_pair *pair, size_t side_index)
{
    return pair->rows[side_index] ? achar_first_row(pair->rows[side_index]) : NULL;
}

/* The first pair that has this pair's tensor on one side, which may be the pair itself. */
static size_t first_pair(const comparison *c, size_t index, size_t side_index)
{
    const side *s = &c->sides[side_index];
    const achar_row *row = tensor_of(&c->pairing.pairs[index], side_index);
    return row ? s->first_pairs[row - s->name_list->rows] : index;
}

/* An earlier pair of the very same tensors, or ACHAR_NONE. */
static size_t find_twin(const comparison *c, size_t index)
{
    const achar_pair *pairs = c->pairing.pairs;
    for (size_t i = 0; i < SIDES; i++) {
        size_t first = first_pair(c, index, i);
        if (first < index && tensor_of(&pairs[first], !i) == tensor_of(&pairs[index], !i))
            return first;
    }
    return ACHAR_NONE;
}

static bool index_tensors(comparison *c, size_t side_index)
{
    side *s = &c->sides[side_index];
    s->first_pairs = achar_arena_array(&c->pairing.arena, s->name_list->count, sizeof(size_t));
    for (size_t i = c->pairing.count; s->first_pairs && i--;) {
        const achar_row *row = tensor_of(&c->pairing.pairs[i], side_index);
        if (row)
            s->first_pairs[row - s->name_list->rows] = i;
    }
    return s->first_pairs;
}

/* Checks the limit on expansion before anything is read, and sets the progress's total. */
static achar_status measure_work(comparison *c, achar_error *err)
{
    uint64_t totals[SIDES] = {0};
    achar_status status = ACHAR_OK;
    for (size_t index = 0; index < c->pairing.count && status == ACHAR_OK; index++) {
        achar_difference pair = compare_shapes(&c->pairing.pairs[index]);
        bool is_read = needs_reading(&pair) && find_twin(c, index) == ACHAR_NONE;
        for (size_t i = 0; is_read && i < SIDES && status == ACHAR_OK; i++) {
            c->diff->failed_side = i;
            status =
                achar_name_list_spend(c->sides[i].name_list, i ? pair.b : pair.a, &totals[i], err);
        }
    }
    achar_progress_restart(c->options->progress, totals[0] + totals[1]);
    return status;
}

static bool have_same_type(const achar_entry *a, const achar_entry *b)
{
    return a && b ? achar_dtype_equal(a->view.dtype, b->view.dtype) && have_same_shape(a, b) &&
                        achar_entry_is_absent(a) == achar_entry_is_absent(b)
                  : a == b;
}

static bool differ_alike(const achar_difference *x, const achar_difference *y)
{
    return have_same_type(x->a, y->a) && have_same_type(x->b, y->b) && x->elements == y->elements &&
           !distance_between(x->largest, y->largest) &&
           !distance_between(x->relative, y->relative) && x->new_nans == y->new_nans &&
           x->new_infinities == y->new_infinities;
}

/* An earlier pair that is tied to this one in just one file, and would be shown the same, or
 * ACHAR_NONE. A safetensors file may hold a copy of a tied weight under each name. */
static size_t find_copy(const comparison *c, size_t index, const achar_difference *difference)
{
    for (size_t i = 0; i < SIDES; i++) {
        size_t first = first_pair(c, index, i);
        if (c->outcomes[first] && differ_alike(c->outcomes[first], difference))
            return first;
    }
    return ACHAR_NONE;
}

static achar_status compare_pair(comparison *c, size_t index, achar_error *err)
{
    achar_diff *diff = c->diff;
    const achar_pair *pair = &c->pairing.pairs[index];
    achar_difference difference = compare_shapes(pair);
    if (!(difference.name = achar_arena_text(&diff->arena, pair->name, strlen(pair->name))))
        return achar_fail_memory(err);
    bool is_spare = pair->lacks_name[0] || pair->lacks_name[1];
    if (is_spare)
        diff->spare_names[diff->spare_count++] =
            (achar_spare_name){difference.name, pair->lacks_name[0]};

    size_t twin = find_twin(c, index);
    bool same = twin != ACHAR_NONE && !c->outcomes[twin];
    if (twin == ACHAR_NONE && needs_reading(&difference)) {
        achar_status status = compare_values(c, &difference, &same, err);
        if (status != ACHAR_OK)
            return status;
    }
    if (same) {
        diff->same_count += !is_spare || twin == ACHAR_NONE;
        return ACHAR_OK;
    }
    if (twin == ACHAR_NONE && (twin = find_copy(c, index, &difference)) == ACHAR_NONE) {
        c->outcomes[index] = &diff->differences[diff->count];
        diff->differences[diff->count++] = difference;
        return ACHAR_OK;
    }
    achar_difference *shown = c->outcomes[index] = c->outcomes[twin];
    achar_alias *alias =
        achar_arena_copy(&diff->arena, &(achar_alias){.name = difference.name}, sizeof *alias);
    if (!alias)
        return achar_fail_memory(err);
    *(shown->aliases ? &shown->last_alias->next : &shown->aliases) = alias;
    shown->last_alias = alias;
    return ACHAR_OK;
}

static achar_status compare_pairs(comparison *c, achar_error *err)
{
    achar_diff *diff = c->diff;
    size_t count = c->pairing.count;
    diff->differences = achar_arena_array(&diff->arena, count, sizeof *diff->differences);
    diff->spare_names = achar_arena_array(&diff->arena, count, sizeof *diff->spare_names);
    c->outcomes = achar_arena_array(&c->pairing.arena, count, sizeof(achar_difference *));
    if (!diff->differences || !diff->spare_names || !c->outcomes || !index_tensors(c, 0) ||
        !index_tensors(c, 1))
        return achar_fail_memory(err);
    achar_status status = measure_work(c, err);
    for (size_t i = 0; i < count && status == ACHAR_OK; i++)
        status = compare_pair(c, i, err);
    return status;
}

achar_status achar_diff_files(achar_diff *diff, const achar_name_list *a, const achar_name_list *b,
                              const achar_diff_options *options, achar_error *err)
{
    *diff = (achar_diff){0};
    comparison c = {
        .diff = diff, .options = options, .sides = {{.name_list = a}, {.name_list = b}}};
    achar_status status = achar_pair_files(&c.pairing, (const achar_name_list *[]){a, b}, options,
                                           &diff->failed_side, err);
    const achar_renaming *renamings = c.pairing.renamings;
    diff->lacks_prefix = renamings[0].prefix && renamings[0].place == ACHAR_PREFIX_NOWHERE &&
                         renamings[1].place == ACHAR_PREFIX_NOWHERE;
    if (status == ACHAR_OK)
        status = compare_pairs(&c, err);
    if (status == ACHAR_OK)
        status = achar_diff_values(diff, (const achar_reader *[]){a->reader, b->reader}, &c.pairing,
                                   options, err);
    achar_pairing_free(&c.pairing);
    achar_element_iter_free(&c.sides[0].elements);
    achar_element_iter_free(&c.sides[1].elements);
    return status;
}

void achar_diff_free(achar_diff *diff)
{
    achar_free(diff->values);
    achar_arena_free(&diff->arena);
    *diff = (achar_diff){0};
}
