#include "base/checked.h"
#include "base/error.h"
#include "ops/selection.h"
#include "support/command.h"
#include "support/print.h"
#include "support/steps.h"
#include "syntax/json/write.h"

enum {
    SELECT
};

enum {
    WIDEST_COLUMN = 80 /* so that one long name does not widen every row */
};

static void print_json(const achar_name_list *name_list)
{
    achar_buffer json = {0};
    achar_json_begin(&json, NULL, '[');
    for (const achar_row *row = name_list->rows; row < name_list->rows + name_list->count; row++) {
        const achar_entry *entry = row->entry;
        if (row > name_list->rows)
            achar_json_new_line(&json, 1);
        achar_json_begin(&json, NULL, '{');
        achar_json_add_text(&json, "name", row->name);
        cli_put_type(&json, &entry->view);
        achar_json_add_unsigned(&json, "nbytes", achar_view_nbytes(&entry->view));
        achar_json_add_text(&json, "device", entry->traits.device ? entry->traits.device : "cpu");
        achar_json_add_text(&json, "tied_to", row->tied_to ? row->tied_to->name : NULL);
        achar_json_add_bool(&json, "absent", achar_entry_is_absent(entry));
        if (entry->stored_as)
            achar_json_add_text(&json, "stored", entry->stored_as);
        achar_json_end(&json, "}");
    }
    achar_json_end(&json, "]");
    cli_say_json(&json);
}

static void widen(int *column, const char *text)
{
    int width = cli_width(text);
    if (width > *column && width <= WIDEST_COLUMN)
        *column = width;
}

static void put_cell(achar_buffer *line, const char *text, int column)
{
    int width = cli_width(text);
    achar_buffer_printf(line, "%s%*s  ", text, width < column ? column - width : 0, "");
}

static void print_table(const achar_name_list *name_list)
{
    int names = 0, dtypes = 0, shapes = 0;
    const achar_row *end = name_list->rows + name_list->count;
    for (const achar_row *row = name_list->rows; row < end; row++) {
        widen(&names, row->name);
        widen(&dtypes, row->entry->view.dtype->name);
        widen(&shapes, cli_shape(&row->entry->view).text);
    }
    for (const achar_row *row = name_list->rows; row < end; row++) {
        const achar_view *view = &row->entry->view;
        achar_buffer line = {0};
        put_cell(&line, row->name, names);
        put_cell(&line, view->dtype->name, dtypes);
        put_cell(&line, cli_shape(view).text, shapes);
        achar_buffer_printf(&line, "%8s", cli_size(achar_view_nbytes(view)).text);
        if (row->entry->stored_as)
            achar_buffer_printf(&line, "  stored as %s", row->entry->stored_as);
        if (row->tied_to)
            achar_buffer_printf(&line, "  tied to %s", row->tied_to->name);
        if (achar_entry_is_absent(row->entry))
            achar_buffer_put_text(&line, "  absent");
        cli_say_buffer(&line);
    }
}

/* Fills `chosen` with the rows that match, and with their totals. It borrows from `all`. */
static achar_status choose_rows(achar_name_list *chosen, const achar_name_list *all,
                                achar_globs globs, achar_error *err)
{
    chosen->rows = achar_arena_array(&chosen->arena, all->count, sizeof *chosen->rows);
    bool *counted = achar_arena_array(&chosen->arena, all->count, sizeof *counted);
    if (!chosen->rows || !counted)
        return achar_fail_memory(err);
    achar_renaming renaming;
    achar_selection selection;
    achar_status status = achar_renaming_init(&renaming, all, false, NULL, err);
    if (status == ACHAR_OK)
        status = achar_selection_init(&selection, all, &renaming, globs, (achar_globs){0},
                                      &chosen->arena, err);
    achar_renaming_free(&renaming);
    for (const achar_row *row = all->rows; status == ACHAR_OK && row < all->rows + all->count;
         row++) {
        if (!achar_selection_takes(&selection, row->key, row->key))
            continue;
        chosen->rows[chosen->count++] = *row;
        size_t first = (size_t)(achar_first_row(row) - all->rows);
        if (!counted[first])
            achar_name_list_count(chosen, &row->entry->view);
        counted[first] = true;
    }
    return status;
}

static int list(const cli_call *call, const cli_input *input)
{
    achar_globs globs = {call->options[SELECT].at, call->options[SELECT].count};
    achar_name_list chosen = {0};
    achar_error err;
    int status = CLI_FINE;
    if (choose_rows(&chosen, &input->name_list, globs, &err) != ACHAR_OK)
        status = cli_fail(input->path, &err);
    else
        (call->json ? print_json : print_table)(&chosen);
    /* Standard output keeps to one line for each tensor. */
    if (status == CLI_FINE && globs.count && !call->json)
        cli_note("selected %zu of %s: %s, %s", chosen.count,
                 cli_count(input->name_list.count, "tensor").text,
                 cli_count(chosen.elements, "element").text, cli_size(chosen.nbytes).text);
    achar_name_list_free(&chosen);
    return status;
}

static int run(const cli_call *call)
{
    cli_source source;
    int status = cli_open_source(&source, call->operands[0]);
    if (status == CLI_FINE)
        status = list(call, &source.input);
    cli_close_source(&source);
    return status;
}

const cli_command cli_ls_command = {
    .name = "ls",
    .operands = "FILE",
    .summary = "list the tensors",
    .details =
        "Lists each tensor's name, dtype, shape and size, and the tensor that it is tied to.\n"
        "Reads only headers. FILE may be a shard index, a model's folder, or a run's folder,\n"
        "which stands for its newest valid step.",
    .options = {[SELECT] = {"select", "GLOB",
                            "list and total the names that match; may be repeated"}},
    .run = run,
};
