#include "ops/diff/diff.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "support/command.h"
#include "support/print.h"
#include "support/progress.h"
#include "support/steps.h"
#include "syntax/json/write.h"
#include "syntax/pickle/json.h"

enum {
    ATOL,
    RTOL,
    UNWRAP,
    SELECT,
    STRIP_PREFIX,
    SORT,
};

static const char *const kinds[] = {
    [ACHAR_REMOVED] = "removed",
    [ACHAR_ADDED] = "added",
    [ACHAR_RESHAPED] = "reshaped",
    [ACHAR_CHANGED] = "changed",
};

static void put_side(achar_buffer *json, const char *key, const achar_entry *entry)
{
    if (!entry)
        return;
    achar_json_begin(json, key, '{');
    cli_put_type(json, &entry->view);
    achar_json_add_bool(json, "absent", achar_entry_is_absent(entry));
    achar_json_end(json, "}");
}

static void put_measure(achar_buffer *json, const char *key, double measure)
{
    if (isnan(measure))
        achar_json_add_text(json, key, NULL);
    else
        achar_json_put_real(achar_json_add(json, key), measure);
}

static void put_difference(achar_buffer *json, const achar_difference *difference)
{
    achar_json_new_line(json, 2);
    achar_json_begin(json, NULL, '{');
    achar_json_add_text(json, "name", difference->name);
    achar_json_begin(json, "aliases", '[');
    for (const achar_alias *alias = difference->aliases; alias; alias = alias->next)
        achar_json_add_text(json, NULL, alias->name);
    achar_json_end(json, "]");
    put_side(json, "a", difference->a);
    put_side(json, "b", difference->b);
    if (difference->kind == ACHAR_CHANGED) {
        achar_json_add_unsigned(json, "elements", difference->elements);
        put_measure(json, "max_abs_diff", difference->largest);
        put_measure(json, "relative_norm", difference->relative);
        achar_json_add_unsigned(json, "new_nan", difference->new_nans);
        achar_json_add_unsigned(json, "new_inf", difference->new_infinities);
    }
    achar_json_end(json, "}");
}

static void print_json(const achar_diff *diff)
{
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '{');
    achar_json_add_bool(&json, "same", !diff->count && !diff->value_count);
    achar_json_add_unsigned(&json, "unchanged", diff->same_count);
    for (size_t kind = 0; kind < ACHAR_COUNT(kinds); kind++) {
        achar_json_new_line(&json, 1);
        achar_json_begin(&json, kinds[kind], '[');
        for (size_t i = 0; i < diff->count; i++)
            if (diff->differences[i].kind == kind)
                put_difference(&json, &diff->differences[i]);
        achar_json_end(&json, "]");
    }
    achar_json_new_line(&json, 1);
    achar_json_begin(&json, "spare_names", '[');
    for (size_t i = 0; i < diff->spare_count; i++) {
        achar_json_new_line(&json, 2);
        achar_json_begin(&json, NULL, '{');
        achar_json_add_text(&json, "name", diff->spare_names[i].name);
        achar_json_add_text(&json, "only_in", diff->spare_names[i].side ? "b" : "a");
        achar_json_end(&json, "}");
    }
    achar_json_end(&json, "]");
    achar_json_new_line(&json, 1);
    achar_json_begin(&json, "values", '[');
    for (size_t i = 0; i < diff->value_count; i++) {
        achar_json_new_line(&json, 2);
        achar_json_begin(&json, NULL, '{');
        achar_json_add_text(&json, "name", diff->values[i].name);
        achar_json_add_raw(&json, "a", achar_text_over(diff->values[i].a));
        achar_json_add_raw(&json, "b", achar_text_over(diff->values[i].b));
        achar_json_end(&json, "}");
    }
    achar_json_end(&json, "]}");
    cli_say_json(&json);
}

static void describe_change(achar_buffer *line, const achar_difference *difference)
{
    const achar_entry *a = difference->a, *b = difference->b;
    if (strcmp(a->view.dtype->name, b->view.dtype->name) != 0)
        achar_buffer_printf(line, "%s -> %s; ", a->view.dtype->name, b->view.dtype->name);
    if (achar_entry_is_absent(a) || achar_entry_is_absent(b))
        achar_buffer_printf(line, "absent from %s", achar_entry_is_absent(a) ? "A" : "B");
    else
        achar_buffer_printf(line, "%" PRIu64 " of %s", difference->elements,
                            cli_count(achar_view_elements(&a->view), "element").text);
    if (difference->new_nans)
        achar_buffer_printf(line, "; %s", cli_count(difference->new_nans, "new NaN").text);
    if (difference->new_infinities)
        achar_buffer_printf(line, "; %s",
                            cli_count(difference->new_infinities, "new infinite value").text);
    if (!isnan(difference->largest))
        achar_buffer_printf(line, "; largest difference %g; relative norm %g", difference->largest,
                            difference->relative);
}

static void print_text(const achar_diff *diff)
{
    size_t counts[ACHAR_COUNT(kinds)] = {0};
    achar_buffer line = {0};
    for (size_t i = 0; i < diff->count; i++) {
        const achar_difference *difference = &diff->differences[i];
        const achar_entry *entry = difference->kind == ACHAR_ADDED ? difference->b : difference->a;
        counts[difference->kind]++;
        achar_buffer_printf(&line, "%-9s%s: ", kinds[difference->kind], difference->name);
        if (difference->kind == ACHAR_CHANGED)
            describe_change(&line, difference);
        else
            achar_buffer_printf(&line, "%s %s", entry->view.dtype->name,
                                cli_shape(&entry->view).text);
        if (difference->kind == ACHAR_RESHAPED)
            achar_buffer_printf(&line, " -> %s %s", difference->b->view.dtype->name,
                                cli_shape(&difference->b->view).text);
        for (const achar_alias *alias = difference->aliases; alias; alias = alias->next)
            achar_buffer_printf(&line, "%s%s",
                                alias == difference->aliases ? "; also named " : ", ", alias->name);
        cli_say_buffer(&line);
    }
    for (size_t i = 0; i < diff->value_count; i++) {
        const achar_value_difference *value = &diff->values[i];
        if (strcmp(value->a, value->b) == 0)
            cli_say("%-9s%s: differs within %s", "value", value->name, value->a);
        else
            cli_say("%-9s%s: %s -> %s", "value", value->name, value->a, value->b);
    }
    if (diff->value_count)
        achar_buffer_printf(&line, "%s changed, ", cli_count(diff->value_count, "value").text);
    for (size_t kind = 0; kind < ACHAR_COUNT(kinds); kind++)
        if (counts[kind])
            achar_buffer_printf(&line, "%zu %s, ", counts[kind], kinds[kind]);
    achar_buffer_printf(&line, "%s the same", cli_count(diff->same_count, "tensor").text);
    size_t spare[ACHAR_SIDES] = {0};
    for (size_t i = 0; i < diff->spare_count; i++)
        spare[diff->spare_names[i].side]++;
    for (size_t i = 0; i < ACHAR_SIDES; i++)
        if (spare[i])
            achar_buffer_printf(&line, "; %s only in %c", cli_count(spare[i], "tied name").text,
                                "AB"[i]);
    cli_say_buffer(&line);
}

/* The largest change comes first, and what has no measure last. Equal ones go by name. */
static int by_change(const void *left, const void *right)
{
    const achar_difference *a = left, *b = right;
    double x = isnan(a->relative) ? -1 : a->relative, y = isnan(b->relative) ? -1 : b->relative;
    return x != y ? (x < y) - (x > y) : strcmp(a->name, b->name);
}

static int report(const cli_call *call, achar_diff *diff)
{
    if (diff->lacks_prefix)
        cli_note("no name starts with '%s'", cli_value(call, STRIP_PREFIX));
    if (cli_value(call, SORT))
        qsort(diff->differences, diff->count, sizeof *diff->differences, by_change);
    (call->json ? print_json : print_text)(diff);
    return diff->count || diff->value_count ? CLI_FAULTS : CLI_FINE;
}

static bool parse_tolerance(const cli_call *call, int option, double *tolerance)
{
    const char *text = cli_value(call, option);
    if (!text)
        return true;
    char *end;
    *tolerance = strtod(text, &end);
    if (end != text && !*end && *tolerance >= 0 && isfinite(*tolerance))
        return true;
    (void)cli_refuse("--%s takes a number that is not negative, and not '%s'",
                     cli_diff_command.options[option].name, cli_redact(text).text);
    return false;
}

static int run(const cli_call *call)
{
    achar_diff_options options = {.unwrap = cli_value(call, UNWRAP),
                                  .strip_prefix = cli_value(call, STRIP_PREFIX),
                                  .select = {call->options[SELECT].at, call->options[SELECT].count},
                                  .tolerant = cli_value(call, ATOL) || cli_value(call, RTOL)};
    if (!parse_tolerance(call, ATOL, &options.atol) || !parse_tolerance(call, RTOL, &options.rtol))
        return CLI_FAILED;
    if (call->options[STRIP_PREFIX].count > 1)
        return cli_refuse("--strip-prefix can be given only once");
    cli_source a, b = {0};
    achar_diff diff = {0};
    int status = cli_open_source(&a, call->operands[0]);
    if (status == CLI_FINE)
        status = cli_open_source(&b, call->operands[1]);
    if (status == CLI_FINE) {
        achar_error err;
        options.progress = cli_progress_begin("comparing");
        achar_status result =
            achar_diff_files(&diff, &a.input.name_list, &b.input.name_list, &options, &err);
        cli_progress_end();
        const char *paths[ACHAR_SIDES + 1] = {a.input.path, b.input.path};
        status = result == ACHAR_OK ? report(call, &diff) : cli_fail(paths[diff.failed_side], &err);
    }
    achar_diff_free(&diff);
    cli_close_source(&a);
    cli_close_source(&b);
    return status;
}

const cli_command cli_diff_command = {
    .name = "diff",
    .operands = "A B",
    .summary = "compare the tensors and plain values of two files",
    .details =
        "Lists the tensors that B adds, removes, reshapes and changes, whatever the formats are.\n"
        "A tied weight is shown once, and is not missing if B has it under any of its names.\n"
        "Also lists the plain values, such as the epoch, that both hold and that differ.\n"
        "Elements agree if |a - b| <= atol + rtol * |b|, or if both are NaN. Two dtypes are a\n"
        "change unless a tolerance is given. The exit status is 1 if anything differs.",
    .options =
        {
            [ATOL] = {"atol", "X", "the absolute tolerance; 0 by default"},
            [RTOL] = {"rtol", "X", "the relative tolerance; 0 by default"},
            [UNWRAP] = {"unwrap", NULL, "ignore `_orig_mod.` and DDP's `module.` in names"},
            [SELECT] = {"select", "GLOB", "compare only the names that match; may be repeated"},
            [STRIP_PREFIX] = {"strip-prefix", "P", "remove P from the start of names"},
            [SORT] = {"sort", NULL, "put the largest change first, by norm(b - a) / norm(a)"},
        },
    .run = run,
};
