#include "formats/achar/plan_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/utf8.h"
#include "formats/achar/constants.h"

enum {
    ESCAPE_LENGTH = 3,
    SUFFIX_ROOM = 24
};

typedef struct turn {
    int rank;
    size_t tensor;
} turn;

/* One name that a tensor asks for. */
typedef struct claim {
    const char **name; /* its place in the entry */
    size_t tensor;
    size_t holder;  /* the claim that has the name as asked for */
    size_t clashes; /* how many suffixes have been tried on it */
} claim;

typedef struct namer {
    achar_table *table;
    achar_map taken; /* from a stem to its claim */
    claim *claims;
    size_t claim_count;
} namer;

static bool is_continuation(char byte)
{
    return ((unsigned char)byte & 0xC0) == 0x80;
}

/* Where the last `limit` bytes of an escaped name start, moved on to a whole character. */
static size_t tail_start(const char *name, size_t length, size_t limit)
{
    if (length <= limit)
        return 0;
    size_t start = length - limit;
    if (name[start - 1] == '%')
        start += 2;
    else if (start > 1 && name[start - 2] == '%')
        start += 1;
    while (start < length && is_continuation(name[start]))
        start++;
    return start;
}

static char *escape(achar_arena *arena, achar_bytes path, bool keep_percent)
{
    /* Escaping never shortens, so the head of a long path need not be looked at. */
    const char *raw = path.data;
    size_t at = path.size > ACHAR_MAX_NAME ? path.size - ACHAR_MAX_NAME : 0, length = 0;
    for (int skipped = 0; at && skipped < 3 && is_continuation(raw[at]); skipped++)
        at++;

    char name[ACHAR_MAX_NAME * ESCAPE_LENGTH];
    while (at < path.size) {
        uint32_t c;
        size_t width = achar_utf8_decode(raw + at, path.size - at, &c);
        bool safe =
            width && !achar_is_control(c) && c != '/' && c != '\\' && (c != '%' || keep_percent);
        for (size_t end = at + (width ? width : 1); at < end; at++) {
            if (safe) {
                name[length++] = raw[at];
            } else {
                name[length++] = '%';
                name[length++] = "0123456789ABCDEF"[(unsigned char)raw[at] >> 4];
                name[length++] = "0123456789ABCDEF"[(unsigned char)raw[at] & 15];
            }
        }
    }
    size_t start = tail_start(name, length, ACHAR_MAX_NAME);
    return achar_arena_text(arena, name + start, length - start);
}

/* numpy.load confuses "x" with "x.npy", so names are compared without that ending. */
static size_t stem_length(const char *name)
{
    size_t length = strlen(name), ending = strlen(ACHAR_MEMBER_SUFFIX);
    while (length >= ending && memcmp(name + length - ending, ACHAR_MEMBER_SUFFIX, ending) == 0)
        length -= ending;
    return length;
}

static bool claim_names(namer *n, const achar_contents *contents, size_t index)
{
    static const achar_bytes unnamed = {"arr_0", 5};
    const achar_tensor *tensor = &contents->tensors[index];
    achar_entry *entry = &n->table->entries[index];
    size_t count = achar_max(tensor->name_count, 1);
    const char **aliases = achar_arena_array(&n->table->arena, count - 1, sizeof *aliases);
    if (!aliases)
        return false;
    entry->aliases = aliases;

    for (size_t i = 0; i < count; i++) {
        const char *name = escape(&n->table->arena, tensor->name_count ? tensor->names[i] : unnamed,
                                  contents->names_are_escaped);
        size_t *holder = name ? achar_map_place(&n->taken, name, stem_length(name)) : NULL;
        if (!holder)
            return false;
        if (*holder == ACHAR_NONE)
            *holder = n->claim_count;
        else if (n->claims[*holder].tensor == index && strcmp(*n->claims[*holder].name, name) == 0)
            continue;
        const char **place = i ? &aliases[entry->alias_count++] : &entry->name;
        *place = name;
        n->claims[n->claim_count++] = (claim){.name = place, .tensor = index, .holder = *holder};
    }
    return true;
}

static bool add_suffix(namer *n, size_t index)
{
    claim *loser = &n->claims[index];
    const char *wanted = *loser->name;
    size_t wanted_length = strlen(wanted), length;
    char name[ACHAR_MAX_NAME + 1], suffix[SUFFIX_ROOM];
    do {
        size_t added =
            (size_t)snprintf(suffix, sizeof suffix, "~%zu", 2 + n->claims[loser->holder].clashes++);
        size_t start = tail_start(wanted, wanted_length, ACHAR_MAX_NAME - added);
        length = (size_t)snprintf(name, sizeof name, "%s%s", wanted + start, suffix);
    } while (achar_map_get(&n->taken, name, length) != ACHAR_NONE);

    *loser->name = achar_arena_text(&n->table->arena, name, length);
    size_t *holder = *loser->name ? achar_map_place(&n->taken, *loser->name, length) : NULL;
    if (holder)
        *holder = index;
    return holder != NULL;
}

static int compare_turns(const void *left, const void *right)
{
    const turn *a = left, *b = right;
    return a->rank != b->rank ? achar_compare(a->rank, b->rank)
                              : achar_compare(a->tensor, b->tensor);
}

achar_status achar_plan_names(achar_table *table, const achar_contents *contents, achar_error *err)
{
    size_t count = contents->tensor_count, name_count = 0;
    for (size_t i = 0; i < count; i++)
        name_count += achar_max(contents->tensors[i].name_count, 1);
    namer n = {.table = table, .claims = achar_alloc_array(name_count, sizeof *n.claims)};
    turn *turns = achar_alloc_array(count, sizeof *turns);
    bool ok = n.claims && turns;
    if (ok) {
        for (size_t i = 0; i < count; i++)
            turns[i] = (turn){.rank = contents->tensors[i].rank, .tensor = i};
        qsort(turns, count, sizeof *turns, compare_turns);
    }

    /* Suffixes come last, so that a made-up "x~2" never takes the place of a real one. */
    for (size_t i = 0; ok && i < count; i++)
        ok = claim_names(&n, contents, turns[i].tensor);
    for (size_t i = 0, claims = n.claim_count; ok && i < claims; i++)
        ok = n.claims[i].holder == i || add_suffix(&n, i);

    achar_free(turns);
    achar_free(n.claims);
    achar_map_free(&n.taken);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}
