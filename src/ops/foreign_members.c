#include "ops/foreign_members.h"

#include <fnmatch.h>

#include "base/checked.h"
#include "formats/achar/constants.h"

bool achar_is_own_member(const char *member)
{
    return member && strncmp(member, ACHAR_OWN_PREFIX, strlen(ACHAR_OWN_PREFIX)) == 0;
}

bool achar_is_foreign_member(const achar_reader *reader, const char *member)
{
    static const char *const torch_members[] = {"*/data/*",
                                                "*/data.pkl",
                                                "*/byteorder",
                                                "*/version",
                                                "*/.format_version",
                                                "*/.storage_alignment",
                                                "*/.data/serialization_id"};
    if (reader->format->pickle_kind == ACHAR_PICKLE_OF_ENTRIES)
        return !achar_is_own_member(member) &&
               !(achar_ends_with(member, ACHAR_MEMBER_SUFFIX) &&
                 achar_reader_find(reader, member, strlen(member) - strlen(ACHAR_MEMBER_SUFFIX)) !=
                     ACHAR_NONE);
    for (size_t i = 0; i < ACHAR_COUNT(torch_members); i++)
        if (fnmatch(torch_members[i], member, 0) == 0)
            return false;
    return !achar_ends_with(member, "/");
}

const char *achar_first_foreign_member(const achar_reader *reader)
{
    if (!reader->is_zip || reader->format->pickle_kind == ACHAR_NO_PICKLE)
        return NULL;
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *name = reader->table.members[i].name;
        if (name && !reader->table.members[i].file && achar_is_foreign_member(reader, name))
            return name;
    }
    return NULL;
}
