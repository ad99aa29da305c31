/* Builds the tensor table, the members and the manifest for the contents of a save. */
#include "formats/achar/plan.h"

#include <inttypes.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "formats/achar/constants.h"
#include "formats/achar/plan_sharing.h"
#include "syntax/floats/zstd.h"
#include "syntax/limits.h"
#include "syntax/npy/write.h"
#include "tensor/coverage.h"

#define ATTACHMENT_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."

enum {
    LONGEST_ATTACHMENT_NAME = 200,
    LONGEST_DIRECTORY_FIELDS = 74, /* of one member, with ZIP64 */
};

typedef struct planner {
    achar_plan *plan;
    achar_arena *arena;
    const achar_contents *contents;
    achar_share *shares;
    achar_group *groups;
    size_t *group_members; /* each group's member; 0 until it has one */
    size_t span_count;
    achar_buffer scratch;
    achar_error *err;
} planner;

static achar_status describe_tensor(planner *p, const achar_tensor *tensor, achar_entry *entry)
{
    const achar_view *view = &tensor->view;
    achar_extent extent;
    if (view->dtype->type == ACHAR_OBJECT)
        return achar_fail(p->err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "'%s' holds Python objects, so it cannot be stored as a tensor",
                          entry->name);
    if (view->ndim > ACHAR_MAX_DIMS || (!tensor->absent && !achar_view_measure(view, &extent)))
        return achar_fail(p->err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "tensor '%s' has more than %d dimensions or 2^63 bytes", entry->name,
                          ACHAR_MAX_DIMS);
    if (tensor->order && !achar_is_permutation(tensor->order, view->ndim))
        return achar_fail(p->err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                          "the order of tensor '%s' does not name each dimension once",
                          entry->name);

    const char *device = tensor->traits.device;
    bool on_cpu = !device || strcmp(device, "cpu") == 0;
    entry->member = ACHAR_NONE;
    entry->traits = tensor->traits;
    entry->traits.device = on_cpu ? NULL : achar_arena_text(p->arena, device, strlen(device));
    entry->view = (achar_view){
        .dtype = view->dtype,
        .ndim = view->ndim,
        .shape = achar_arena_copy(p->arena, view->shape, view->ndim * sizeof *view->shape)};
    return entry->view.shape && (on_cpu || entry->traits.device) ? ACHAR_OK
                                                                 : achar_fail_memory(p->err);
}

static bool choose_dense_order(planner *p, const achar_tensor *tensor, achar_placement *placement)
{
    const achar_view *view = &tensor->view;
    *placement = (achar_placement){.dense = true};
    if (tensor->absent || achar_view_nbytes(view) == 0)
        return true;
    uint8_t sorted[ACHAR_MAX_DIMS];
    achar_view_order_by_stride(view, sorted);
    const uint8_t *order = tensor->order ? tensor->order : sorted;

    bool rising = true, falling = true, usual = true;
    for (size_t i = 0, previous = ACHAR_NONE; i < view->ndim; i++) {
        if (view->shape[order[i]] == 1)
            continue;
        rising &= previous == ACHAR_NONE || order[i] > previous;
        falling &= previous == ACHAR_NONE || order[i] < previous;
        previous = order[i];
    }
    placement->fortran = falling && !rising;
    for (size_t i = 0; i < view->ndim; i++)
        usual &= order[i] == (placement->fortran ? view->ndim - 1 - i : i);
    /* Only torch gives a meaning to the stride of a dimension of size 1. */
    if (usual || ((rising || falling) && tensor->traits.kind != ACHAR_KIND_TORCH))
        return true;
    placement->order = achar_arena_copy(p->arena, order, view->ndim);
    return placement->order != NULL;
}

static achar_status place_entry(planner *p, size_t index)
{
    const achar_tensor *tensor = &p->contents->tensors[index];
    achar_entry *entry = &p->plan->table.entries[index];
    achar_placement *placement = &p->plan->placements[index];
    if (tensor->absent || p->shares[index].dense) {
        if (!choose_dense_order(p, tensor, placement))
            return achar_fail_memory(p->err);
        return achar_entry_make_dense(entry, p->arena, placement->fortran, placement->order,
                                      p->err);
    }
    const achar_group *group = &p->groups[p->shares[index].group];
    entry->offset = group->lead + (tensor->address - group->low);
    entry->view.conj = tensor->view.conj;
    entry->view.neg = tensor->view.neg;
    entry->view.strides = achar_arena_copy(p->arena, tensor->view.strides,
                                           tensor->view.ndim * sizeof *tensor->view.strides);
    return entry->view.strides ? ACHAR_OK : achar_fail_memory(p->err);
}

/* Adds a member named by the scratch buffer, with an empty payload. */
static bool add_member(planner *p)
{
    achar_plan *plan = p->plan;
    achar_payload *payloads = achar_grow(plan->payloads, &plan->payload_capacity,
                                         plan->payload_count + 1, sizeof *payloads);
    if (!payloads)
        return false;
    plan->payloads = payloads;
    payloads[plan->payload_count++] = (achar_payload){0};
    achar_member *member = achar_table_add_member(&plan->table);
    return member && !p->scratch.failed &&
           (member->name =
                achar_arena_text(p->arena, (const char *)p->scratch.data, p->scratch.size));
}

static bool add_named_member(planner *p, const char *prefix, const char *name, const char *suffix)
{
    p->scratch.size = 0;
    achar_buffer_put_text(&p->scratch, prefix);
    achar_buffer_put_text(&p->scratch, name);
    achar_buffer_put_text(&p->scratch, suffix);
    return add_member(p);
}

/* Gives a member the NPY header of `array` and its payload, whose shape and strides are copied. */
static bool fill_member(planner *p, size_t index, const achar_view *array, bool fortran,
                        achar_payload payload)
{
    achar_view *view = &payload.view;
    uint64_t *shape = achar_arena_array(p->arena, view->ndim, sizeof *shape);
    int64_t *strides = achar_arena_array(p->arena, view->ndim, sizeof *strides);
    p->scratch.size = 0;
    achar_npy_put_header(&p->scratch, array->dtype, array->shape, array->ndim, fortran);
    if (!shape || !strides || p->scratch.failed ||
        !(payload.header = achar_arena_copy(p->arena, p->scratch.data, p->scratch.size)))
        return false;
    /* Fortran order is the C order of the transpose. */
    for (size_t i = 0; i < view->ndim; i++) {
        size_t dim = fortran ? view->ndim - 1 - i : i;
        shape[i] = view->shape[dim];
        strides[i] = view->strides[dim];
    }
    view->shape = shape;
    view->strides = strides;
    payload.numbers = payload.numbers ? payload.numbers : view->dtype;
    payload.plain =
        !payload.source && !achar_view_is_lazy(view) && achar_view_is_dense(view, false);

    achar_member *member = &p->plan->table.members[index];
    member->data_offset = p->scratch.size;
    member->size = p->scratch.size + achar_view_nbytes(array);
    p->plan->payloads[index] = payload;
    return true;
}

static bool fill_with_bytes(planner *p, size_t index, uint64_t size, achar_payload payload)
{
    static const int64_t stride = 1;
    uint64_t padded = payload.lead + size;
    achar_view array = {.dtype = achar_dtype_of(ACHAR_UINT8), .ndim = 1, .shape = &padded};
    payload.view =
        (achar_view){.dtype = array.dtype, .ndim = 1, .shape = &size, .strides = &stride};
    return fill_member(p, index, &array, false, payload);
}

static bool fill_with_blob(planner *p, size_t index, achar_bytes blob)
{
    return fill_with_bytes(p, index, blob.size, (achar_payload){.address = (uintptr_t)blob.data});
}

static bool add_blob(planner *p, const char *prefix, const char *name, const char *suffix,
                     achar_bytes blob)
{
    return add_named_member(p, prefix, name, suffix) &&
           fill_with_blob(p, p->plan->payload_count - 1, blob);
}

static bool add_group(planner *p, const achar_group *group, const achar_source *source)
{
    bool may_have_gaps =
        group->owner == ACHAR_NONE || p->contents->tensors[group->owner].view.dtype->has_padding;
    if (may_have_gaps && !achar_zero_uncovered(&source, group->tensors, group->count, group->low,
                                               group->high, p->arena))
        return false;
    size_t index = p->plan->payload_count;
    if (group->owner == ACHAR_NONE) {
        p->scratch.size = 0;
        achar_buffer_printf(&p->scratch, ACHAR_SPAN_PREFIX "%zu" ACHAR_MEMBER_SUFFIX,
                            p->span_count++);
        return add_member(p) &&
               fill_with_bytes(p, index, group->high - group->low,
                               (achar_payload){.lead = group->lead,
                                               .numbers = group->tensors[0]->view.dtype,
                                               .source = source,
                                               .address = group->low});
    }
    const achar_tensor *owner = &p->contents->tensors[group->owner];
    return add_named_member(p, "", p->plan->table.entries[group->owner].name,
                            ACHAR_MEMBER_SUFFIX) &&
           fill_member(
               p, index, &owner->view, p->plan->placements[group->owner].fortran,
               (achar_payload){.view = owner->view, .source = source, .address = owner->address});
}

static bool add_checksums(achar_table *table)
{
    achar_member *checksums = achar_table_add_member(table);
    if (checksums)
        checksums->name = ACHAR_CHECKSUMS_MEMBER;
    return checksums != NULL;
}

static bool add_members(planner *p)
{
    const achar_contents *c = p->contents;
    bool ok = add_named_member(p, "", ACHAR_MANIFEST_MEMBER, "") &&
              (!c->pickle.data || add_blob(p, "", ACHAR_PICKLE_MEMBER, "", c->pickle)) &&
              (!c->modules.data || add_blob(p, "", ACHAR_MODULES_MEMBER, "", c->modules));
    for (size_t i = 0; ok && i < c->attachment_count; i++)
        ok = add_blob(p, ACHAR_ATTACHMENT_PREFIX, c->attachments[i].name, ACHAR_MEMBER_SUFFIX,
                      c->attachments[i].bytes);
    p->plan->first_tensor = p->plan->payload_count;
    for (size_t i = 0; ok && i < c->tensor_count; i++) {
        if (c->tensors[i].absent)
            continue;
        size_t group = p->shares[i].group;
        if (!p->group_members[group]) {
            p->group_members[group] = p->plan->payload_count;
            ok = add_group(p, &p->groups[group], c->tensors[i].source);
        }
        p->plan->table.entries[i].member = p->group_members[group];
    }
    return ok && add_checksums(&p->plan->table);
}

static achar_status check_attachments(const achar_contents *contents, achar_error *err)
{
    achar_map seen = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < contents->attachment_count && status == ACHAR_OK; i++) {
        const char *name = contents->attachments[i].name;
        size_t length = strlen(name), *earlier = achar_map_place(&seen, name, length);
        if (!earlier)
            status = achar_fail_memory(err);
        else if (*earlier != ACHAR_NONE || !length || length > LONGEST_ATTACHMENT_NAME ||
                 strspn(name, ATTACHMENT_LETTERS) != length)
            status = achar_fail(err, ACHAR_E_ARGUMENT, ACHAR_NO_OFFSET,
                                "an attachment needs a name of its own, of up to %d letters, "
                                "digits, '_', '-' and '.', not '%s'",
                                LONGEST_ATTACHMENT_NAME, name);
        else
            *earlier = i;
    }
    achar_map_free(&seen);
    return status;
}

/* A save must not succeed where a load would refuse. */
static achar_status check_limits(const achar_plan *plan, achar_error *err)
{
    uint64_t directory_size = 0;
    for (size_t i = 0; i < plan->table.member_count; i++) {
        const achar_member *member = &plan->table.members[i];
        directory_size += LONGEST_DIRECTORY_FIELDS + strlen(member->name);
        if (member->data_offset > ACHAR_LIMIT_NPY_HEADER)
            return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                              "the type of '%s' passes the limit of %" PRIu64
                              " bytes for an NPY header",
                              member->name, ACHAR_LIMIT_NPY_HEADER);
    }
    if (plan->manifest.size + plan->entries.size > ACHAR_LIMIT_MANIFEST ||
        directory_size > ACHAR_LIMIT_ZIP_DIRECTORY)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the names and metadata of %zu tensors pass the limit of %" PRIu64
                          " bytes",
                          plan->table.entry_count, ACHAR_LIMIT_MANIFEST);
    return ACHAR_OK;
}

static achar_status count_blocks(achar_plan *plan, achar_error *err)
{
    plan->size = plan->block_count = 0;
    for (size_t i = 0; i < plan->payload_count; i++) {
        uint64_t size = plan->table.members[i].size;
        if (!achar_add(plan->size, size, &plan->size) || plan->size > INT64_MAX / 2)
            return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                              "the archive would be larger than 2^62 bytes");
        plan->payloads[i].first_block = plan->block_count;
        plan->block_count += achar_divide_up(size, ACHAR_CRC_BLOCK);
    }
    achar_free(plan->block_crcs);
    plan->block_crcs = achar_alloc_array(plan->block_count, sizeof *plan->block_crcs);
    return plan->block_crcs ? ACHAR_OK : achar_fail_memory(err);
}

/* Makes the manifest's text the first member, and measures the plan with it. */
static achar_status take_manifest(planner *p)
{
    const achar_buffer *text = &p->plan->manifest;
    if (text->failed || !fill_with_blob(p, 0, (achar_bytes){text->data, text->size}))
        return achar_fail_memory(p->err);
    achar_status status = check_limits(p->plan, p->err);
    return status == ACHAR_OK ? count_blocks(p->plan, p->err) : status;
}

/* Completes a plan that has all of its members. */
static achar_status finish(planner *p, achar_manifest_draft draft)
{
    draft.table = &p->plan->table;
    draft.placements = p->plan->placements;
    achar_status status = achar_manifest_put(&p->plan->manifest, &draft, p->err);
    return status == ACHAR_OK ? take_manifest(p) : status;
}

static achar_status build(planner *p)
{
    const achar_tensor *tensors = p->contents->tensors;
    size_t count = p->contents->tensor_count;
    achar_table *table = &p->plan->table;
    if (!p->plan->placements || !p->shares || !p->groups || !p->group_members ||
        !(table->entries = achar_alloc_array(count, sizeof *table->entries)))
        return achar_fail_memory(p->err);
    table->entry_count = table->entry_capacity = count;

    achar_status status = check_attachments(p->contents, p->err);
    if (status == ACHAR_OK)
        status = achar_plan_names(table, p->contents, p->err);
    for (size_t i = 0; i < count && status == ACHAR_OK; i++)
        status = describe_tensor(p, &tensors[i], &table->entries[i]);
    if (status == ACHAR_OK)
        status = achar_plan_sharing(tensors, count, p->shares, p->groups, p->arena, p->err);
    for (size_t i = 0; i < count && status == ACHAR_OK; i++)
        status = place_entry(p, i);
    if (status != ACHAR_OK)
        return status;
    achar_bytes extra = p->contents->extra_json;
    achar_manifest_draft draft = {.extra = {extra.data, extra.size},
                                  .extra_is_manifest = p->contents->extra_is_manifest};
    return add_members(p) ? finish(p, draft) : achar_fail_memory(p->err);
}

achar_status achar_plan_new(achar_plan **plan, const achar_contents *contents, achar_error *err)
{
    *plan = NULL;
    if (contents->tensor_count > ACHAR_LIMIT_TENSORS)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET, "%zu tensors pass the limit of %u",
                          contents->tensor_count, ACHAR_LIMIT_TENSORS);
    if (!(*plan = achar_alloc_array(1, sizeof **plan)))
        return achar_fail_memory(err);
    size_t count = contents->tensor_count;
    (*plan)->placements = achar_alloc_array(count, sizeof(achar_placement));
    planner p = {.plan = *plan,
                 .arena = &(*plan)->table.arena,
                 .contents = contents,
                 .shares = achar_alloc_array(count, sizeof *p.shares),
                 .groups = achar_alloc_array(count, sizeof *p.groups),
                 .group_members = achar_alloc_array(count, sizeof *p.group_members),
                 .err = err};
    achar_status status = build(&p);
    achar_free(p.shares);
    achar_free(p.groups);
    achar_free(p.group_members);
    achar_buffer_free(&p.scratch);
    if (status != ACHAR_OK) {
        achar_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

achar_status achar_plan_refer(achar_plan *plan, const char *const *packs, size_t pack_count,
                              const achar_pack_place *places, achar_error *err)
{
    achar_table *table = &plan->table;
    for (size_t i = 0; i < table->entry_count; i++)
        if (!achar_entry_is_absent(&table->entries[i]))
            plan->placements[i].packed = &places[table->entries[i].member - plan->first_tensor];
    achar_manifest_put_table(&plan->entries, table, plan->placements);

    achar_buffer old = plan->manifest;
    plan->manifest = (achar_buffer){0};
    table->entry_count = 0;
    table->member_count = plan->payload_count = plan->first_tensor++;

    planner p = {.plan = plan, .arena = &table->arena, .err = err};
    achar_manifest_draft draft = {.extra = {(const char *)old.data, old.size},
                                  .extra_is_manifest = true,
                                  .packs = packs,
                                  .pack_count = pack_count};
    achar_bytes entries = {plan->entries.data, plan->entries.size};
    bool ok = !plan->entries.failed && add_blob(&p, "", ACHAR_TABLE_MEMBER, "", entries) &&
              add_checksums(table);
    achar_status status = ok ? finish(&p, draft) : achar_fail_memory(err);
    achar_buffer_free(&old);
    achar_buffer_free(&p.scratch);
    return status;
}

achar_status achar_plan_require_floats(achar_plan *plan, achar_error *err)
{
    achar_status status = achar_zstd_load(err);
    if (status != ACHAR_OK)
        return status;
    achar_manifest_require(&plan->manifest, ACHAR_FEATURE_FLOATS);
    planner p = {.plan = plan, .arena = &plan->table.arena, .err = err};
    status = take_manifest(&p);
    achar_buffer_free(&p.scratch);
    return status;
}

void achar_plan_free(achar_plan *plan)
{
    if (!plan)
        return;
    achar_table_free(&plan->table);
    achar_free(plan->payloads);
    achar_free(plan->block_crcs);
    achar_free(plan->placements);
    achar_buffer_free(&plan->manifest);
    achar_buffer_free(&plan->entries);
    achar_free(plan);
}

const achar_table *achar_plan_table(const achar_plan *plan)
{
    return &plan->table;
}
