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

static void put_difference(achar_buffer *json, const achar_difference *difference)
{
    achar_json_new_line(json, 2);
    achar_json_begin(json, NULL, '{');
    achar_json_add_text(json, "name", difference->name);
    put_side(json, "a", difference->a);
    put_side(json, "b", difference->b);
    if (difference->kind == ACHAR_CHANGED) {
        achar_json_add_unsigned(json, "elements", difference->elements);
        if (isnan(difference->largest))
            achar_json_add_text(json, "max_abs_diff", NULL);
        else
            achar_json_put_real(achar_json_add(json, "max_abs_diff"), difference->largest);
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
    if (!isnan(difference->largest))
        achar_buffer_printf(line, "; largest difference %g", difference->largest);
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
    cli_say_buffer(&line);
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
                                  .tolerant = cli_value(call, ATOL) || cli_value(call, RTOL)};
    if (!parse_tolerance(call, ATOL, &options.atol) || !parse_tolerance(call, RTOL, &options.rtol))
        return CLI_FAILED;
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
        if (result == ACHAR_OK) {
            (call->json ? print_json : print_text)(&diff);
            status = diff.count || diff.value_count ? CLI_FAULTS : CLI_FINE;
        } else {
            status = cli_fail((diff.failed_side ? &b : &a)->input.path, &err);
        }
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
        "Also lists the plain values, such as the epoch, that both hold and that differ.\n"
        "Elements agree if |a - b| <= atol + rtol * |b|, or if both are NaN. Two dtypes are a\n"
        "change unless a tolerance is given. The exit status is 1 if anything differs.",
    .options =
        {
            [ATOL] = {"atol", "X", "the absolute tolerance; 0 by default"},
            [RTOL] = {"rtol", "X", "the relative tolerance; 0 by default"},
            [UNWRAP] = {"unwrap", NULL, "ignore `_orig_mod.` and DDP's `module.` in names"},
        },
    .run = run,
};
