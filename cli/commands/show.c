#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "ops/stats.h"
#include "read/element_iter.h"
#include "support/command.h"
#include "support/elements.h"
#include "support/print.h"
#include "support/progress.h"
#include "support/steps.h"
#include "syntax/json/write.h"

enum {
    COUNT
};

enum {
    VALUES_SHOWN = 64,
    VALUES_IN_A_LINE = 8,
    LONGEST_BAR = 40,
};

typedef struct summary {
    const achar_row *row;
    achar_stats stats;
    achar_element_iter elements;
    size_t shown; /* the elements in the iterator's batch */
} summary;

static void put_bound(achar_buffer *out, const achar_stats *stats, bool upper, bool json)
{
    if (stats->integral)
        cli_put_integer(out, upper ? stats->greatest : stats->least);
    else
        cli_put_real(out, upper ? stats->max : stats->min, json);
}

static void put_statistics(achar_buffer *json, const achar_stats *stats)
{
    if (!stats->finite) {
        static const char *const keys[] = {"min", "max", "mean", "std", "histogram"};
        for (size_t i = 0; i < ACHAR_COUNT(keys); i++)
            achar_json_add_text(json, keys[i], NULL);
        return;
    }
    put_bound(achar_json_add(json, "min"), stats, false, true);
    put_bound(achar_json_add(json, "max"), stats, true, true);
    cli_put_real(achar_json_add(json, "mean"), stats->mean, true);
    cli_put_real(achar_json_add(json, "std"), stats->deviation, true);
    achar_json_new_line(json, 1);
    achar_json_begin(json, "histogram", '{');
    achar_json_begin(json, "edges", '[');
    for (size_t i = 0; i <= stats->bin_count; i++)
        cli_put_real(achar_json_add(json, NULL), stats->edges[i], true);
    achar_json_end(json, "]");
    achar_json_add_unsigned_array(json, "counts", stats->bins, stats->bin_count);
    achar_json_end(json, "}");
}

static void print_json(const summary *s)
{
    const achar_view *view = &s->row->entry->view;
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    achar_json_add_text(&json, "name", s->row->name);
    cli_put_type(&json, view);
    achar_json_add_unsigned(&json, "nbytes", achar_view_nbytes(view));
    achar_json_new_line(&json, 1);
    achar_json_add_unsigned(&json, "nan", s->stats.nans);
    achar_json_add_unsigned(&json, "inf", s->stats.infinities);
    put_statistics(&json, &s->stats);
    achar_json_new_line(&json, 1);
    achar_json_begin(&json, "values", '[');
    for (size_t i = 0; i < s->shown; i++)
        cli_put_element(achar_json_add(&json, NULL), s->elements.view.dtype,
                        achar_element_iter_at(&s->elements, i), true);
    achar_json_end(&json, "]}");
    cli_say_json(&json);
}

static void print_values(const summary *s)
{
    const achar_view *view = &s->elements.view;
    uint64_t row = view->ndim ? view->shape[view->ndim - 1] : 1;
    size_t in_line = view->ndim > 1 && row < VALUES_IN_A_LINE ? row : VALUES_IN_A_LINE;
    achar_buffer line = {0};
    for (size_t first = 0; first < s->shown; first += in_line) {
        achar_buffer_printf(&line, "%-10s", first ? "" : "values");
        for (size_t i = first; i < first + in_line && i < s->shown; i++) {
            achar_buffer_put_text(&line, i > first ? "  " : "");
            cli_put_element(&line, view->dtype, achar_element_iter_at(&s->elements, i), false);
        }
        cli_say_buffer(&line);
    }
    if (s->elements.position < s->elements.end)
        cli_say("%-10s... and %s", "",
                cli_count(achar_view_elements(view) - s->shown, "more value").text);
}

static void print_histogram(const achar_stats *stats)
{
    uint64_t fullest = 1;
    for (size_t i = 0; i < stats->bin_count; i++)
        fullest = achar_max(fullest, stats->bins[i]);
    for (size_t i = 0; i < stats->bin_count; i++) {
        size_t bar = achar_divide_up(stats->bins[i] * LONGEST_BAR, fullest);
        achar_buffer line = {0};
        achar_buffer_printf(&line, "%-10s%11.4g  ", i ? "" : "histogram", stats->edges[i]);
        achar_buffer_fill(&line, '#', bar);
        achar_buffer_printf(&line, "%s%" PRIu64, bar ? " " : "", stats->bins[i]);
        cli_say_buffer(&line);
    }
}

static void print_text(const summary *s)
{
    const achar_view *view = &s->row->entry->view;
    const achar_stats *stats = &s->stats;
    cli_say("%s  %s  %s  %s", s->row->name, view->dtype->name, cli_shape(view).text,
            cli_size(achar_view_nbytes(view)).text);
    print_values(s);
    if (stats->finite) {
        achar_buffer line = {0};
        achar_buffer_printf(&line, "%-10s", "range");
        put_bound(&line, stats, false, false);
        achar_buffer_put_text(&line, " to ");
        put_bound(&line, stats, true, false);
        achar_buffer_put_text(
            &line, view->dtype->category == ACHAR_CATEGORY_COMPLEX ? " in magnitude" : "");
        cli_say_buffer(&line);
        cli_say("%-10s%.7g", "mean", stats->mean);
        cli_say("%-10s%.7g", "std", stats->deviation);
    }
    if (achar_numbers_per_element(s->elements.view.dtype)) {
        cli_say("%-10s%" PRIu64, "NaN", stats->nans);
        cli_say("%-10s%" PRIu64, "infinite", stats->infinities);
    }
    print_histogram(stats);
}

static achar_status find_row(const achar_name_list *name_list, const char *name,
                             const achar_row **found, achar_error *err)
{
    const achar_row *similar = NULL;
    *found = NULL;
    for (const achar_row *row = name_list->rows; row < name_list->rows + name_list->count; row++) {
        if (strcmp(row->name, name) == 0 || (!*found && strcmp(row->key, name) == 0))
            *found = row;
        if (!similar && strstr(row->name, name))
            similar = row;
    }
    if (*found)
        return ACHAR_OK;
    if (similar)
        return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET,
                          "no tensor is named '%.200s'; there is '%.200s'", name, similar->name);
    return achar_fail(err, ACHAR_E_RANGE, ACHAR_NO_OFFSET,
                      "no tensor is named '%.200s'; `achar ls` lists them", name);
}

static achar_status summarize(summary *s, const cli_input *input, const char *name, size_t count,
                              achar_error *err)
{
    achar_status status = find_row(&input->name_list, name, &s->row, err);
    if (status != ACHAR_OK)
        return status;
    achar_progress *progress = cli_progress_begin("reading");
    status = achar_stats_compute(input->reader, s->row->entry, &s->stats, progress, err);
    cli_progress_end();
    if (status == ACHAR_OK)
        status = achar_element_iter_begin(&s->elements, input->reader, s->row->entry, err);
    return status == ACHAR_OK ? achar_element_iter_next(&s->elements, count, &s->shown, NULL, err)
                              : status;
}

static int run(const cli_call *call)
{
    const char *digits = cli_value(call, COUNT);
    if (digits && (!*digits || digits[strspn(digits, "0123456789")]))
        return cli_refuse("--count takes a whole number, and not '%s'", digits);
    size_t count = digits ? strtoull(digits, NULL, 10) : VALUES_SHOWN;
    cli_source source;
    summary s = {0};
    achar_error err;
    int status = cli_open_source(&source, call->operands[0]);
    if (status == CLI_FINE &&
        summarize(&s, &source.input, call->operands[1], count, &err) != ACHAR_OK)
        status = cli_fail(source.input.path, &err);
    else if (status == CLI_FINE)
        (call->json ? print_json : print_text)(&s);
    achar_element_iter_free(&s.elements);
    cli_close_source(&source);
    return status;
}

const cli_command cli_show_command = {
    .name = "show",
    .operands = "FILE NAME",
    .summary = "show one tensor's values and statistics",
    .details =
        "Shows a tensor's first values in C order, how many are NaN or infinite, and the range,\n"
        "mean, standard deviation and histogram of the rest. FILE may be a run's folder.",
    .options = {[COUNT] = {"count", "N", "show this many values; 64 by default"}},
    .run = run,
};
