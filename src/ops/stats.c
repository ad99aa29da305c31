#include "ops/stats.h"

#include <math.h>

#include "base/checked.h"
#include "read/element_iter.h"

enum {
    RUN = 1024
};

typedef struct tally {
    achar_stats *stats;
    long double sum, squares; /* `squares` sums the squared distances from the mean */
} tally;

typedef void (*pass)(tally *t, const double *numbers, size_t count);

static void find_range(tally *t, const double *numbers, size_t count)
{
    achar_stats *s = t->stats;
    for (const double *x = numbers; x < numbers + count; x++) {
        if (isfinite(*x)) {
            s->min = !s->finite || *x < s->min ? *x : s->min;
            s->max = !s->finite || *x > s->max ? *x : s->max;
            s->finite++;
            t->sum += *x;
        } else {
            ++*(isnan(*x) ? &s->nans : &s->infinities);
        }
    }
}

static void find_spread(tally *t, const double *numbers, size_t count)
{
    achar_stats *s = t->stats;
    for (const double *x = numbers; x < numbers + count; x++) {
        if (!isfinite(*x))
            continue;
        size_t bin = 0;
        for (size_t edge = 1; edge < s->bin_count; edge++)
            bin += *x >= s->edges[edge];
        s->bins[bin]++;
        long double distance = (long double)*x - s->mean;
        t->squares += distance * distance;
    }
}

static bool is_less(achar_integer a, achar_integer b)
{
    if (a.negative != b.negative)
        return a.negative;
    return a.negative ? a.magnitude > b.magnitude : a.magnitude < b.magnitude;
}

static void find_exact_range(achar_stats *s, const achar_element_iter *elements, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        achar_integer x =
            achar_to_integer(elements->view.dtype, achar_element_iter_at(elements, i));
        s->least = !s->integral || is_less(x, s->least) ? x : s->least;
        s->greatest = !s->integral || is_less(s->greatest, x) ? x : s->greatest;
        s->integral = true;
    }
}

static achar_status run_pass(tally *t, pass visit, achar_element_iter *elements,
                             achar_progress *progress, achar_error *err)
{
    const achar_dtype *dtype = elements->view.dtype;
    double numbers[2 * RUN];
    for (elements->position = 0;;) {
        size_t count;
        achar_status status = achar_element_iter_next(
            elements, achar_element_iter_batch_count(elements), &count, progress, err);
        if (status != ACHAR_OK || !count)
            return status;
        if (visit == find_range && achar_dtype_is_integral(dtype))
            find_exact_range(t->stats, elements, count);
        for (size_t done = 0; done < count; done += RUN) {
            size_t run = achar_min(RUN, count - done);
            achar_to_doubles(dtype, achar_element_iter_at(elements, done), run, numbers);
            for (size_t i = 0; dtype->category == ACHAR_CATEGORY_COMPLEX && i < run; i++)
                numbers[i] = hypot(numbers[2 * i], numbers[2 * i + 1]);
            visit(t, numbers, run);
        }
    }
}

/* Integers in a small range get one bin each. */
static void place_bins(achar_stats *s)
{
    long double span = (long double)s->max - s->min;
    bool each = s->integral && span < ACHAR_MOST_BINS;
    s->bin_count = each || span == 0 ? (size_t)span + 1 : ACHAR_MOST_BINS;
    for (size_t i = 0; i <= s->bin_count; i++)
        s->edges[i] = (double)(s->min + (each ? i : span * i / ACHAR_MOST_BINS));
}

achar_status achar_stats_compute(const achar_reader *reader, const achar_entry *entry,
                                 achar_stats *stats, achar_progress *progress, achar_error *err)
{
    *stats = (achar_stats){0};
    tally t = {.stats = stats};
    achar_element_iter elements = {0};
    achar_status status = achar_element_iter_begin(&elements, reader, entry, err);
    achar_progress_restart(progress, 2 * elements.end);
    if (status == ACHAR_OK && achar_numbers_per_element(elements.view.dtype))
        status = run_pass(&t, find_range, &elements, progress, err);
    if (status == ACHAR_OK && stats->finite) {
        stats->mean = (double)(t.sum / stats->finite);
        place_bins(stats);
        status = run_pass(&t, find_spread, &elements, progress, err);
        stats->deviation = (double)sqrtl(t.squares / stats->finite);
    }
    achar_element_iter_free(&elements);
    return status;
}
