/* Produces the bytes of a plan's members, for both the parallel and the ordered writer. */
#include "formats/achar/plan.h"

#include <string.h>

#include "base/checked.h"
#include "base/crc32.h"
#include "syntax/npy/write.h"
#include "syntax/zip/write.h"

achar_status achar_plan_render(const achar_plan *plan, size_t member, uint64_t begin,
                               unsigned char *dst, size_t size, uint32_t *crc, achar_error *err)
{
    const achar_payload *payload = &plan->payloads[member];
    uint64_t header_size = plan->table.members[member].data_offset;
    uint64_t values_start = header_size + payload->lead;
    if (begin < values_start) {
        size_t front = achar_min(size, values_start - begin);
        memset(dst, 0, front);
        if (begin < header_size)
            memcpy(dst, payload->header + begin, achar_min(front, header_size - begin));
        *crc = achar_crc32(*crc, dst, front);
        begin += front;
        dst += front;
        size -= front;
    }
    if (!size)
        return ACHAR_OK;
    begin -= values_start;
    if (payload->plain) {
        *crc =
            achar_crc32_copy(*crc, dst, (const void *)(uintptr_t)(payload->address + begin), size);
        return ACHAR_OK;
    }
    achar_status status =
        achar_gather(&payload->view, payload->source, payload->address, begin, dst, size, err);
    if (status == ACHAR_OK)
        *crc = achar_crc32(*crc, dst, size);
    return status;
}

void achar_plan_sum_blocks(achar_plan *plan, size_t index)
{
    achar_member *member = &plan->table.members[index];
    const uint32_t *block = plan->block_crcs + plan->payloads[index].first_block;
    member->block_crcs = achar_block_crc_count(member->size) ? block : NULL;
    member->has_crc = true;
    member->crc = 0;
    for (uint64_t done = 0; done < member->size; done += ACHAR_CRC_BLOCK)
        member->crc = achar_crc32_combine(member->crc, *block++,
                                          achar_min(ACHAR_CRC_BLOCK, member->size - done));
}

static void put_checksums(const achar_plan *plan, achar_buffer *out, achar_member *checksums)
{
    const achar_member *members = plan->table.members;
    uint64_t size = 0;
    for (size_t i = 0; i < plan->payload_count; i++)
        size += achar_block_crc_count(members[i].size) * sizeof(uint32_t);
    achar_npy_put_header(out, achar_dtype_of(ACHAR_UINT8), &size, 1, false);
    checksums->data_offset = out->size;
    for (size_t i = 0; i < plan->payload_count; i++)
        for (uint64_t block = 0; block < achar_block_crc_count(members[i].size); block++)
            achar_buffer_put_le(out, members[i].block_crcs[block], sizeof(uint32_t));
    checksums->size = checksums->stored_size = out->size;
    checksums->crc = achar_crc32(0, out->data, out->size);
    checksums->has_crc = true;
}

void achar_plan_put_ending(achar_plan *plan, achar_buffer *out, uint64_t offset, uint16_t flags)
{
    achar_member *checksums = &plan->table.members[plan->payload_count];
    achar_buffer bytes = {0};
    put_checksums(plan, &bytes, checksums);
    out->failed |= bytes.failed;

    size_t start = out->size;
    checksums->header_offset = offset;
    checksums->flags = flags;
    achar_zip_put_local_header(out, checksums);
    checksums->offset = offset + (out->size - start);
    achar_buffer_put(out, bytes.data, bytes.size);
    if (flags & ACHAR_ZIP_DESCRIPTOR_FLAG)
        achar_zip_put_descriptor(out, checksums);
    achar_zip_put_directory(out, plan->table.members, plan->table.member_count,
                            offset + (out->size - start));
    achar_buffer_free(&bytes);
}
