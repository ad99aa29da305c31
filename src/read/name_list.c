#include "read/name_list.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/utf8.h"
#include "syntax/limits.h"
#include "tensor/ties.h"

static void accumulate(uint64_t *sum, uint64_t amount)
{
    if (!achar_add(*sum, amount, sum))
        *sum = UINT64_MAX;
}

uint64_t achar_view_elements(const achar_view *view)
{
    uint64_t count = 1;
    for (size_t i = 0; i < view->ndim; i++)
        if (!achar_mul(count, view->shape[i], &count))
            count = UINT64_MAX;
    return count;
}

static bool is_utf8(const char *text, size_t size)
{
    uint32_t character;
    for (size_t i = 0, width; i < size; i += width)
        if (!(width = achar_utf8_decode(text + i, size - i, &character)) || !character)
            return false;
    return true;
}

const char *achar_unescape_name(const char *name, achar_arena *arena)
{
    if (!strchr(name, '%'))
        return name;
    char *key = achar_arena_array(arena, strlen(name) + 1, 1);
    size_t size = 0;
    for (const char *at = name; key && *at; at++) {
        if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
            key[size++] = (char)strtoul((char[]){at[1], at[2], 0}, NULL, 16);
            at += 2;
        } else {
            key[size++] = *at;
        }
    }
    return !key || is_utf8(key, size) ? key : name;
}

static bool add_rows(achar_catalog *catalog, const achar_entry *entry, achar_ties *ties)
{
    const achar_reader *reader = catalog->reader;
    size_t first = catalog->count;
    if (!achar_entry_is_absent(entry))
        first = achar_ties_first(ties, &entry->view, achar_member_source(reader, entry->member),
                                 entry->offset, first);
    if (first == ACHAR_NONE)
        return false;
    if (first == catalog->count) {
        accumulate(&catalog->elements, achar_view_elements(&entry->view));
        accumulate(&catalog->nbytes, achar_view_nbytes(&entry->view));
    }
    for (size_t i = 0; i <= entry->alias_count; i++) {
        achar_row row = {.name = i ? entry->aliases[i - 1] : entry->name,
                         .entry = entry,
                         .tied_to = first < catalog->count ? &catalog->rows[first] : NULL};
        if (!(row.key = reader->manifest.data ? achar_unescape_name(row.name, &catalog->arena)
                                              : row.name))
            return false;
        catalog->tied_count += row.tied_to != NULL;
        catalog->rows[catalog->count++] = row;
    }
    return true;
}

achar_status achar_catalog_read(achar_catalog *catalog, const achar_reader *reader,
                                achar_error *err)
{
    *catalog = (achar_catalog){.reader = reader};
    catalog->rows =
        achar_arena_array(&catalog->arena, reader->entry_names.count, sizeof *catalog->rows);
    for (size_t i = 0; i < reader->table.member_count; i++)
        accumulate(&catalog->held, reader->table.members[i].size);
    achar_ties ties = {0};
    bool ok = catalog->rows != NULL;
    for (size_t i = 0; ok && i < reader->table.entry_count; i++)
        ok = add_rows(catalog, &reader->table.entries[i], &ties);
    achar_ties_free(&ties);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}

void achar_catalog_free(achar_catalog *catalog)
{
    achar_arena_free(&catalog->arena);
    *catalog = (achar_catalog){0};
}

achar_status achar_catalog_spend(const achar_catalog *catalog, const achar_entry *entry,
                                 uint64_t *total, achar_error *err)
{
    achar_status status = achar_entry_check_expansion(entry, err);
    return status == ACHAR_OK
               ? achar_catalog_spend_bytes(catalog, achar_view_nbytes(&entry->view), total, err)
               : status;
}

achar_status achar_catalog_spend_bytes(const achar_catalog *catalog, uint64_t size, uint64_t *total,
                                       achar_error *err)
{
    accumulate(total, size);
    if (*total <= ACHAR_LIMIT_EXPANSION_FLOOR || *total / ACHAR_LIMIT_EXPANSION <= catalog->held)
        return ACHAR_OK;
    return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                      "the tensors repeat %" PRIu64 " stored bytes to make %" PRIu64
                      " or more; past %" PRIu64 " bytes, the limit on expansion is %u times",
                      catalog->held, *total, ACHAR_LIMIT_EXPANSION_FLOOR, ACHAR_LIMIT_EXPANSION);
}
