#include "ops/diff/pairing.h"

#include "base/error.h"

typedef struct side {
    const achar_name_list *list;
    const char *const *names;
    bool *taken;
    achar_map by_name, by_key;
    size_t *partners;      /* for each row, the other side's, or ACHAR_NONE */
    size_t *tied_partners; /* for the first row of each tensor, the partner of any of its rows */
} side;

/* Returns ACHAR_NONE when memory runs out. */
static size_t count_common(const achar_name_list *const lists[], const achar_renaming *a,
                           const achar_renaming *b)
{
    achar_map names = {0};
    size_t *place = &(size_t){0}, count = 0;
    for (size_t i = 0; place && i < lists[0]->count; i++)
        if ((place = achar_map_place(&names, a->names[i], strlen(a->names[i]))))
            *place = i;
    for (size_t i = 0; i < lists[1]->count; i++)
        count += achar_map_get(&names, b->names[i], strlen(b->names[i])) != ACHAR_NONE;
    achar_map_free(&names);
    return place ? count : ACHAR_NONE;
}

/* One file keeps the prefix if more names then agree. A checkpoint's `model.model.norm` is the
 * `model.norm` of a published model, whose own `model.` has to stay. */
static achar_status keep_own_prefix(achar_pairing *pairing, const achar_name_list *const lists[],
                                    bool unwrap, size_t *failed_side, achar_error *err)
{
    achar_renaming *stripped = pairing->renamings, whole[ACHAR_SIDES] = {0};
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < ACHAR_SIDES && status == ACHAR_OK; i++) {
        *failed_side = i;
        status = achar_renaming_init(&whole[i], lists[i], unwrap, NULL, err);
    }
    if (status == ACHAR_OK) {
        size_t neither = count_common(lists, &stripped[0], &stripped[1]);
        size_t keeping[] = {count_common(lists, &whole[0], &stripped[1]),
                            count_common(lists, &stripped[0], &whole[1])};
        size_t best = keeping[1] >= keeping[0];
        if (neither == ACHAR_NONE || keeping[best] == ACHAR_NONE) {
            status = achar_fail_memory(err);
        } else if (keeping[best] > neither) {
            achar_renaming_free(&stripped[best]);
            stripped[best] = whole[best];
            whole[best] = (achar_renaming){0};
        }
    }
    achar_renaming_free(&whole[0]);
    achar_renaming_free(&whole[1]);
    return status;
}

static achar_status rename_rows(achar_pairing *pairing, const achar_name_list *const lists[],
                                const achar_diff_options *options, size_t *failed_side,
                                achar_error *err)
{
    achar_renaming *renamings = pairing->renamings;
    achar_status status = ACHAR_OK;
    for (size_t i = 0; i < ACHAR_SIDES && status == ACHAR_OK; i++) {
        *failed_side = i;
        status = achar_renaming_init(&renamings[i], lists[i], options->unwrap,
                                     options->strip_prefix, err);
    }
    if (status == ACHAR_OK && renamings[0].place != ACHAR_PREFIX_NOWHERE &&
        renamings[1].place != ACHAR_PREFIX_NOWHERE)
        status = keep_own_prefix(pairing, lists, options->unwrap, failed_side, err);
    for (size_t i = 0; i < ACHAR_SIDES && status == ACHAR_OK; i++)
        if (renamings[i].place == ACHAR_PREFIX_NOWHERE &&
            renamings[!i].place < ACHAR_PREFIX_STARTS_KEYS)
            pairing->lost_prefixes[i] = renamings[!i].prefix;
    return status;
}

static const char *join(achar_arena *arena, const char *start, const char *end)
{
    char *joined = achar_arena_array(arena, strlen(start) + strlen(end) + 1, 1);
    if (joined)
        (void)stpcpy(stpcpy(joined, start), end);
    return joined;
}

/* The patterns see the two files as one list. A file that has lost the prefix gets it back there,
 * so that `model.*` also selects what only the published model has. */
static achar_status select_rows(achar_pairing *pairing, side sides[], achar_globs globs,
                                achar_error *err)
{
    achar_arena *arena = &pairing->arena;
    size_t total = sides[0].list->count + sides[1].list->count;
    achar_name_list both = {.reader = sides[0].list->reader,
                            .rows = achar_arena_array(arena, total, sizeof *both.rows)};
    achar_renaming renamed = {.names = achar_arena_array(arena, total, sizeof *renamed.names)};
    bool *taken = achar_arena_array(arena, total, sizeof *taken);
    if (!both.rows || !renamed.names || !taken)
        return achar_fail_memory(err);
    for (size_t s = 0; s < ACHAR_SIDES; s++) {
        const char *prefix = pairing->lost_prefixes[s];
        sides[s].taken = taken + both.count;
        for (size_t i = 0; i < sides[s].list->count; i++) {
            const char *key = sides[s].list->rows[i].key;
            if (!(both.rows[both.count].key = prefix ? join(arena, prefix, key) : key))
                return achar_fail_memory(err);
            renamed.names[both.count++] = sides[s].names[i];
        }
    }
    achar_selection *selection = &pairing->selection;
    achar_status status =
        achar_selection_init(selection, &both, &renamed, globs, (achar_globs){0}, arena, err);
    const achar_row *listed = both.rows;
    for (side *s = sides; status == ACHAR_OK && s < sides + ACHAR_SIDES; s++)
        for (size_t i = 0; i < s->list->count; i++)
            s->taken[i] = achar_selection_takes(selection, (listed++)->key, s->names[i]) ||
                          achar_selection_takes(selection, s->list->rows[i].key, s->names[i]);
    return status;
}

static achar_status index_names(side *s, achar_arena *arena, achar_error *err)
{
    const achar_row *rows = s->list->rows;
    s->partners = achar_arena_array(arena, s->list->count, sizeof *s->partners);
    s->tied_partners = achar_arena_array(arena, s->list->count, sizeof *s->tied_partners);
    if (!s->partners || !s->tied_partners)
        return achar_fail_memory(err);
    for (size_t i = 0; i < s->list->count; i++) {
        size_t *by_name = achar_map_place(&s->by_name, s->names[i], strlen(s->names[i]));
        size_t *by_key = achar_map_place(&s->by_key, rows[i].key, strlen(rows[i].key));
        if (!by_name || !by_key)
            return achar_fail_memory(err);
        if (*by_name == ACHAR_NONE || !s->taken[*by_name])
            *by_name = i;
        else if (s->taken[i])
            return achar_fail_collision(rows[*by_name].name, rows[i].name, s->names[i], err);
        *by_key = i;
        s->partners[i] = s->tied_partners[i] = ACHAR_NONE;
    }
    return ACHAR_OK;
}

static size_t *tied_partner(const side *s, size_t row)
{
    return &s->tied_partners[achar_first_row(&s->list->rows[row]) - s->list->rows];
}

static void give_partner(side *s, size_t row, size_t partner)
{
    s->partners[row] = partner;
    if (*tied_partner(s, row) == ACHAR_NONE)
        *tied_partner(s, row) = partner;
}

/* Pairs rows by their new names or, if `by_key`, by their original ones. Both are needed, since a
 * flattened file does not show where a state_dict starts and may keep a `module.`. */
static void pair_rows(side *a, side *b, bool by_key)
{
    for (size_t i = 0; i < a->list->count; i++) {
        const char *name = by_key ? a->list->rows[i].key : a->names[i];
        size_t partner = achar_map_get(by_key ? &b->by_key : &b->by_name, name, strlen(name));
        if (partner != ACHAR_NONE && a->partners[i] == ACHAR_NONE &&
            b->partners[partner] == ACHAR_NONE &&
            achar_map_get(by_key ? &a->by_key : &a->by_name, name, strlen(name)) == i) {
            give_partner(a, i, partner);
            give_partner(b, partner, i);
        }
    }
}

/* Lists those of a side's selected rows whose name the other lacks but whose tensor it has, or else
 * the rest. A pair with a name on both sides is listed from A. */
static void list_pairs(achar_pairing *pairing, const side sides[], size_t index, bool by_tie)
{
    const side *own = &sides[index], *other = &sides[!index];
    for (size_t i = 0; i < own->list->count; i++) {
        bool is_paired = own->partners[i] != ACHAR_NONE;
        size_t partner = is_paired ? own->partners[i] : *tied_partner(own, i);
        bool is_listed =
            is_paired ? index == 0 && (own->taken[i] || other->taken[partner]) : own->taken[i];
        if (!is_listed || by_tie != (!is_paired && partner != ACHAR_NONE))
            continue;
        achar_pair *pair = &pairing->pairs[pairing->count++];
        pair->name = own->names[i];
        pair->rows[index] = &own->list->rows[i];
        pair->rows[!index] = partner == ACHAR_NONE ? NULL : &other->list->rows[partner];
        pair->lacks_name[!index] = by_tie;
    }
}

achar_status achar_pair_files(achar_pairing *pairing, const achar_name_list *const lists[],
                              const achar_diff_options *options, size_t *failed_side,
                              achar_error *err)
{
    *pairing = (achar_pairing){0};
    pairing->pairs = achar_arena_array(&pairing->arena, lists[0]->count + lists[1]->count,
                                       sizeof *pairing->pairs);
    achar_status status = pairing->pairs ? rename_rows(pairing, lists, options, failed_side, err)
                                         : achar_fail_memory(err);
    side sides[] = {{.list = lists[0], .names = pairing->renamings[0].names},
                    {.list = lists[1], .names = pairing->renamings[1].names}};
    if (status == ACHAR_OK) {
        *failed_side = ACHAR_SIDES;
        status = select_rows(pairing, sides, options->select, err);
    }
    for (size_t i = 0; i < ACHAR_SIDES && status == ACHAR_OK; i++) {
        *failed_side = i;
        status = index_names(&sides[i], &pairing->arena, err);
    }
    if (status == ACHAR_OK) {
        pair_rows(&sides[0], &sides[1], false);
        if (!pairing->lost_prefixes[0] && !pairing->lost_prefixes[1])
            pair_rows(&sides[0], &sides[1], true);
        list_pairs(pairing, sides, 0, false);
        list_pairs(pairing, sides, 1, false);
        list_pairs(pairing, sides, 0, true);
        list_pairs(pairing, sides, 1, true);
    }
    for (side *s = sides; s < sides + ACHAR_SIDES; s++) {
        achar_map_free(&s->by_name);
        achar_map_free(&s->by_key);
    }
    return status;
}

void achar_pairing_free(achar_pairing *pairing)
{
    achar_renaming_free(&pairing->renamings[0]);
    achar_renaming_free(&pairing->renamings[1]);
    achar_arena_free(&pairing->arena);
}
