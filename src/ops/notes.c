#include "ops/notes.h"

#include "syntax/decimal.h"

static bool read_step(achar_text value, uint64_t *step)
{
    achar_json json = achar_json_over(value, NULL);
    *step = achar_json_unsigned(&json);
    return json.status == ACHAR_OK;
}

/* The metric is Python's repr of a float in a string, since JSON has no NaN or infinity. */
static bool read_metric(achar_text value, double *metric)
{
    char digits[64] = {0}, *end;
    if (value.size <= 2 || value.size > sizeof digits || value.data[0] != '"')
        return false;
    memcpy(digits, value.data + 1, value.size - 2);
    *metric = achar_parse_double(digits, &end);
    return !*end;
}

static void add_job(achar_notes *notes, achar_text job)
{
    if (!job.data || achar_text_is(job, "null"))
        return;
    if (notes->job.data)
        notes->has_other_job |=
            job.size != notes->job.size || memcmp(job.data, notes->job.data, job.size) != 0;
    notes->job = job;
}

static void add_manifest(achar_notes *notes, achar_text manifest)
{
    achar_text own = achar_json_find(manifest, "checkpoint");
    if (!notes->has_step)
        notes->has_step = read_step(achar_json_find(own, "step"), &notes->step);
    if (!notes->has_metric)
        notes->has_metric = read_metric(achar_json_find(own, "metric"), &notes->metric);
    achar_text finite = achar_json_find(own, "finite"), scan = achar_json_find(own, "scan");
    if (achar_text_is(finite, "false"))
        notes->has_diverged = true;
    else if (!achar_text_is(finite, "true"))
        notes->is_unscanned = true;
    for (size_t i = 0; i < scan.size; i++)
        notes->nan_count += scan.data[i] == '2';
    add_job(notes, achar_json_find(own, "job"));
}

void achar_notes_add(achar_notes *notes, const achar_reader *reader)
{
    if (!reader->format->is_index)
        add_manifest(notes, reader->manifest);
    for (size_t i = 0; reader->format->is_index && i < reader->shard_count; i++)
        add_manifest(notes, reader->shards[i]->manifest);
}
