#include "ops/stats.h"

#include <math.h>

#include "base/checked.h"
#include "read/element_iter.h"

enum {
    RUN = 1024
};

typedef struct tally {
    achar_summary *summary;
    long double sum, squares; /* the second, of distances from the mean */
} tally;

typedef void (*pass)(tally *t, const double *numbers, size_t count);

static void find_range(tally *t, const double *numbers, size_t count)
{
    achar_summary *s = t->summary;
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
    achar_summary *s = t->summary;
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

static void find_exact_range(achar_summary *s, const achar_scan *scan, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        achar_integer x = achar_to_integer(scan->view.dtype, achar_scan_element(scan, i));
        s->least = !s->integral || is_less(x, s->least) ? x : s->least;
        s->greatest = !s->integral || is_less(s->greatest, x) ? x : s->greatest;
        s->integral = true;
    }
}

static achar_status run_pass(tally *t, pass visit, achar_scan *scan, achar_meter *meter,
                             achar_error *err)
{
    const achar_dtype *dtype = scan->view.dtype;
    double numbers[2 * RUN];
    for (scan->position = 0;;) {
        size_t count;
        achar_status status =
            achar_scan_next(scan, achar_scan_batch_count(scan), &count, meter, err);
        if (status != ACHAR_OK || !count)
            return status;
        if (visit == find_range && achar_dtype_is_integral(dtype))
            find_exact_range(t->summary, scan, count);
        for (size_t done = 0; done < count; done += RUN) {
            size_t run = achar_min(RUN, count - done);
            achar_to_doubles(dtype, achar_scan_element(scan, done), run, numbers);
            for (size_t i = 0; dtype->category == ACHAR_CATEGORY_COMPLEX && i < run; i++)
                numbers[i] = hypot(numbers[2 * i], numbers[2 * i + 1]);
            visit(t, numbers, run);
        }
    }
}

/* A few whole numbers get a bin each. */
static void place_bins(achar_summary *s)
{
    long double span = (long double)s->max - s->min;
    bool each = s->integral && span < ACHAR_MOST_BINS;
    s->bin_count = each || span == 0 ? (size_t)span + 1 : ACHAR_MOST_BINS;
    for (size_t i = 0; i <= s->bin_count; i++)
        s->edges[i] = (double)(s->min + (each ? i : span * i / ACHAR_MOST_BINS));
}

achar_status achar_summarize(const achar_reader *reader, const achar_entry *entry,
                             achar_summary *summary, achar_meter *meter, achar_error *err)
{
    *summary = (achar_summary){0};
    tally t = {.summary = summary};
    achar_scan scan = {0};
    achar_status status = achar_scan_begin(&scan, reader, entry, err);
    achar_meter_restart(meter, 2 * scan.end);
    if (status == ACHAR_OK && achar_numbers_per_element(scan.view.dtype))
        status = run_pass(&t, find_range, &scan, meter, err);
    if (status == ACHAR_OK && summary->finite) {
        summary->mean = (double)(t.sum / summary->finite);
        place_bins(summary);
        status = run_pass(&t, find_spread, &scan, meter, err);
        summary->deviation = (double)sqrtl(t.squares / summary->finite);
    }
    achar_scan_free(&scan);
    return status;
}
