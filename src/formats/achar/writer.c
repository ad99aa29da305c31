#include "formats/achar/plan.h"

static achar_status begin(achar_plan *plan, const achar_write_options *options, achar_error *err)
{
    achar_status status =
        options->method == ACHAR_FLOATS ? achar_plan_require_floats(plan, err) : ACHAR_OK;
    achar_progress_restart(options->progress, plan->size);
    return status;
}

achar_status achar_plan_write_path(achar_plan *plan, const char *path,
                                   const achar_write_options *options, achar_error *err)
{
    achar_output *output;
    achar_write_options any_order = *options;
    any_order.seeks = true;
    achar_status status = begin(plan, options, err);
    if (status != ACHAR_OK ||
        (status = achar_output_open(&output, path, &any_order, err)) != ACHAR_OK)
        return status;
    if (achar_output_is_seekable(output) && options->method == ACHAR_STORED) {
        status = achar_write_parallel(plan, output, options->progress, err);
    } else {
        achar_sink sink = achar_output_sink(output);
        status = achar_write_ordered(plan, &sink, options->method, options->progress, err);
    }
    if (status == ACHAR_OK)
        status = achar_output_commit(output, err);
    achar_output_close(output);
    return status;
}

achar_status achar_plan_write_sink(achar_plan *plan, const achar_sink *sink,
                                   const achar_write_options *options, achar_error *err)
{
    achar_status status = begin(plan, options, err);
    return status == ACHAR_OK
               ? achar_write_ordered(plan, sink, options->method, options->progress, err)
               : status;
}
