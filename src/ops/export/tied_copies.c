#include "ops/export/tied_copies.h"

#include "base/checked.h"
#include "base/error.h"

/* Equal values alone are no tie: two frozen towers may start from one model. So the names have to
 * end as transformers' own do. */
static const struct {
    const char *original, *copy;
} ties[] = {
    {"shared.weight", "encoder.embed_tokens.weight"},
    {"shared.weight", "decoder.embed_tokens.weight"},
    {"shared.weight", "lm_head.weight"},
    {"embed_tokens.weight", "lm_head.weight"},
    {"embed_tokens.weight", "proj_out.weight"},
    {"wte.weight", "lm_head.weight"},
    {"word_embeddings.weight", "decoder.weight"},
    {"word_embeddings.weight", "vocab_projector.weight"},
    {"predictions.bias", "predictions.decoder.bias"},
    {"lm_head.bias", "lm_head.decoder.bias"},
};

/* Whether the tensor has a row for each token, and `steps` ends its name. */
static bool matches(const achar_tensor *tensor, uint64_t vocabulary, const char *steps)
{
    achar_text name = achar_exported_name(tensor);
    size_t size = strlen(steps);
    return tensor->view.ndim && tensor->view.shape[0] == vocabulary && name.size >= size &&
           memcmp(name.data + name.size - size, steps, size) == 0 &&
           (name.size == size || name.data[name.size - size - 1] == '.');
}

static achar_status compare(const achar_tensor *a, const achar_tensor *b, bool *is_same,
                            achar_error *err)
{
    *is_same = a->view.dtype == b->view.dtype && a->view.ndim == b->view.ndim &&
               memcmp(a->view.shape, b->view.shape, a->view.ndim * sizeof *a->view.shape) == 0;
    uint64_t total = achar_view_nbytes(&a->view);
    size_t piece = achar_min(
        total, achar_max(achar_view_piece_size(&a->view), achar_view_piece_size(&b->view)));
    achar_arena arena = {0};
    char *room = achar_arena_array(&arena, 2, piece);
    achar_status status = room ? ACHAR_OK : achar_fail_memory(err);
    for (uint64_t at = 0; room && *is_same && at < total; at += piece) {
        size_t size = achar_min(total - at, piece);
        status = achar_gather(&a->view, a->source, a->address, at, room, size, err);
        if (status == ACHAR_OK)
            status = achar_gather(&b->view, b->source, b->address, at, room + piece, size, err);
        *is_same = status == ACHAR_OK && memcmp(room, room + piece, size) == 0;
    }
    achar_arena_free(&arena);
    return status;
}

achar_status achar_find_tied_copies(const achar_export_job *job, uint64_t vocabulary, bool *is_copy,
                                    achar_error *err)
{
    const achar_tensor *tensors = job->tensors;
    achar_status status = ACHAR_OK;
    for (size_t k = 0; vocabulary && k < ACHAR_COUNT(ties); k++) {
        size_t first = 0;
        while (first < job->count &&
               (is_copy[first] || !matches(&tensors[first], vocabulary, ties[k].original)))
            first++;
        for (size_t i = 0; first < job->count && i < job->count && status == ACHAR_OK; i++)
            if (!is_copy[i] && matches(&tensors[i], vocabulary, ties[k].copy))
                status = compare(&tensors[first], &tensors[i], &is_copy[i], err);
    }
    return status;
}
