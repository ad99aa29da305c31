/* The parts of read_members.c that verify.c and read_range.c also use. */
#ifndef ACHAR_READ_READ_MEMBERS_H
#define ACHAR_READ_READ_MEMBERS_H

#include "read/reader.h"
#include "syntax/zip/stream.h"

/* Like achar_read_members, but continues after damage, and sets `faults[i]` to a message for each
 * damaged request. The caller frees those with achar_free, also after a failure. */
achar_status achar_check_members(const achar_reader *reader, const achar_request *requests,
                                 size_t count, char **faults, achar_progress *progress,
                                 achar_error *err);

/* Takes data for a destination that is not in this process's memory. */
typedef struct achar_relay {
    unsigned char *staging; /* ACHAR_RELAY_BYTES: one block for each thread */

    /* Any thread calls this when a request's bytes from `offset` lie at `staging + start`. A member
     * with one CRC is checked only after all of it has been taken. */
    achar_status (*take)(void *context, size_t request, uint64_t offset, size_t start, size_t size,
                         achar_error *err);
    void *context;
} achar_relay;

#define ACHAR_RELAY_BYTES ((size_t)ACHAR_MAX_THREADS * ACHAR_CRC_BLOCK)

/* Like achar_read_members, but hands the data to `relay`. The requests have no `dst`. */
achar_status achar_relay_members(const achar_reader *reader, const achar_request *requests,
                                 size_t count, const achar_relay *relay, achar_progress *progress,
                                 achar_error *err);

/* Whether each block of the member has a CRC of its own. */
static inline bool achar_member_has_block_crcs(const achar_member *member)
{
    return member->block_crcs || (member->has_crc && member->size <= ACHAR_CRC_BLOCK);
}

/* Compares a block's CRC with the recorded one, if there is one. */
achar_status achar_check_block(const achar_member *member, uint64_t block, uint32_t crc,
                               achar_error *err);

/* Adds the names of the member's tensor and shard to a failure's message. Returns `status`. */
achar_status achar_error_in_member(const achar_reader *reader, size_t member, achar_status status,
                                   achar_error *err);

#endif
