/* Turns tensors' paths into names that are safe in a ZIP and that numpy.load tells apart. */
#include "formats/achar/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/error.h"
#include "formats/achar/constants.h"
#include "tensor/names.h"

/* Tensors claim their names in order of rank, and then of index. */
typedef struct turn {
    int rank;
    size_t tensor;
} turn;

/* One name that a tensor asks for. */
typedef struct claim {
    const char **name; /* where the entry stores it */
    size_t tensor;
    size_t holder;  /* the claim that owns this name without a suffix */
    size_t clashes; /* how many suffixes have been tried for this name */
} claim;

typedef struct namer {
    achar_table *table;
    achar_map taken; /* from a stem to its claim */
    claim *claims;
    size_t claim_count;
    achar_buffer escaped;
} namer;

static char *escape(namer *n, achar_bytes path)
{
    /* Escaping never shortens, so keep only the tail of a long path, cut at a character. */
    achar_text raw = {path.data, path.size};
    if (raw.size > ACHAR_MAX_NAME) {
        raw = (achar_text){raw.data + raw.size - ACHAR_MAX_NAME, ACHAR_MAX_NAME};
        while (raw.size > ACHAR_MAX_NAME - 3 && ((unsigned char)*raw.data & 0xC0) == 0x80)
            raw = (achar_text){raw.data + 1, raw.size - 1};
    }
    n->escaped.size = 0;
    achar_put_escaped(&n->escaped, raw, true);
    const char *escaped = achar_buffer_text(&n->escaped);
    if (!escaped)
        return NULL;
    achar_text tail = achar_name_tail((achar_text){escaped, n->escaped.size}, ACHAR_MAX_NAME);
    return achar_arena_text(&n->table->arena, tail.data, tail.size);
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
        const char *name = escape(n, tensor->name_count ? tensor->names[i] : unnamed);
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
    const char *name =
        achar_suffixed_name((achar_text){*loser->name, strlen(*loser->name)}, ACHAR_MAX_NAME,
                            &n->taken, &n->claims[loser->holder].clashes, &n->table->arena);
    *loser->name = name;
    size_t *holder = name ? achar_map_place(&n->taken, name, strlen(name)) : NULL;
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

    /* Suffixes come last, so that a generated "x~2" never displaces a real one. */
    for (size_t i = 0; ok && i < count; i++)
        ok = claim_names(&n, contents, turns[i].tensor);
    for (size_t i = 0, claims = n.claim_count; ok && i < claims; i++)
        ok = n.claims[i].holder == i || add_suffix(&n, i);

    achar_free(turns);
    achar_free(n.claims);
    achar_map_free(&n.taken);
    achar_buffer_free(&n.escaped);
    return ok ? ACHAR_OK : achar_fail_memory(err);
}
