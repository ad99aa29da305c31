#include "formats/rezipped.h"

#include <string.h>

#include "base/text.h"
#include "formats/achar/constants.h"

static bool is_litter(const achar_member *member)
{
    const char *slash = strrchr(member->name, '/'), *file = slash ? slash + 1 : member->name;
    return (slash && !*file && !member->size) || strcmp(file, ".DS_Store") == 0 ||
           strcmp(member->name, "META-INF/MANIFEST.MF") == 0 ||
           (strncmp(file, "._", 2) == 0 && strstr(member->name, "__MACOSX/"));
}

/* The folder of the one member whose name ends in "/" and `file`. It is empty if there are more. */
static achar_text folder_of(const achar_table *table, const char *file)
{
    achar_text folder = {0};
    for (size_t i = 0; i < table->member_count; i++) {
        const char *name = table->members[i].name;
        size_t size = strlen(name) - strlen(file);
        if (!achar_ends_with(name, file) || (size && name[size - 1] != '/'))
            continue;
        if (folder.data)
            return (achar_text){name, 0};
        folder = (achar_text){name, size};
    }
    return folder;
}

static achar_text outer_folder(const achar_table *table)
{
    achar_text folder = folder_of(table, ACHAR_MANIFEST_MEMBER);
    if (!folder.data) /* A repair may have to do without the manifest. */
        folder = folder_of(table, ACHAR_CHECKSUMS_MEMBER);
    if (folder.data)
        return folder;
    folder = folder_of(table, "data.pkl");
    for (size_t i = 0; folder.size && i < table->member_count; i++)
        if (strncmp(table->members[i].name, folder.data, folder.size) != 0)
            folder.size = 0;
    /* The innermost folder is torch's own. */
    for (folder.size -= folder.size > 0; folder.size && folder.data[folder.size - 1] != '/';)
        folder.size--;
    return folder;
}

void achar_tidy_members(achar_table *table)
{
    size_t count = table->member_count;
    table->member_count = 0;
    for (size_t i = 0; i < count; i++)
        if (!is_litter(&table->members[i]))
            table->members[table->member_count++] = table->members[i];
    achar_text folder = outer_folder(table);
    for (size_t i = 0; folder.size && i < table->member_count; i++) {
        achar_member *member = &table->members[i];
        if (strncmp(member->name, folder.data, folder.size) == 0) {
            member->name += folder.size;
            member->folder_size += (uint16_t)folder.size;
        }
    }
}
