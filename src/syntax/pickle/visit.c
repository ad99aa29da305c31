#include "syntax/pickle/visit.h"

#include <inttypes.h>

#include "base/checked.h"
#include "base/error.h"
#include "base/map.h"
#include "base/memory.h"
#include "syntax/limits.h"
#include "syntax/pickle/numpy.h"
#include "tensor/names.h"

enum {
    BYTES_PER_STEP = 16, /* bytes of a name that count as one step towards the limit */
    LONGEST_NAME = 1024,

    /* The steps that entering values again may take: this many for each byte of a small pickle, up
     * to the most, and a few more for each byte of any. */
    REPEATS_PER_FIRST_BYTE = 256,
    MOST_FIRST_REPEATS = 4000000,
    REPEATS_PER_BYTE = 2,
};

/* The values of `seen`. */
enum {
    UNSEEN,
    SEARCHED,  /* not entered yet, and known not to be a module's attributes */
    OPEN,      /* on the current path */
    FINISHED,  /* not worth entering again */
    HAS_FINDS, /* entered again under other paths */
};

typedef struct task {
    achar_site site;
    bool leaving, is_repeat;
    bool owns_step; /* no other task has the last step of its path */
    uint64_t found_before;
} task;

typedef struct tasks {
    task *at;
    size_t count, capacity;
} tasks;

struct achar_visit {
    bool wants_atoms;
    bool is_tangled; /* so each value is entered once, breadth first */
    uint8_t *seen;   /* by value id */
    tasks stack, postponed;
    bool postponing;
    uint64_t found, steps, most_steps;
    size_t open_repeats; /* values on the current path that were entered before */
    bool out_of_memory;
    achar_arena arena;
    const achar_path *spare; /* steps that led no further, linked by `parent` */
};

static void schedule(achar_visit *visit, task next)
{
    tasks *list = next.site.aside && visit->postponing ? &visit->postponed : &visit->stack;
    task *at = achar_grow(list->at, &list->capacity, list->count + 1, sizeof *at);
    if (!at) {
        visit->out_of_memory = true;
        return;
    }
    list->at = at;
    at[list->count++] = next;
}

static bool is_wanted(achar_visit *visit, const achar_value *value)
{
    return ++visit->steps <= visit->most_steps && value &&
           (visit->wants_atoms || !achar_value_is_atom(value));
}

static achar_path *new_step(achar_visit *visit)
{
    achar_path *step = (achar_path *)visit->spare;
    if (!step)
        return achar_arena_array(&visit->arena, 1, sizeof *step);
    visit->spare = step->parent;
    return step;
}

static void drop_step(achar_visit *visit, const achar_path *step)
{
    ((achar_path *)step)->parent = visit->spare;
    visit->spare = step;
}

static void descend(achar_visit *visit, achar_site site, achar_value *value, achar_path step)
{
    if (!is_wanted(visit, value))
        return;
    step.parent = site.path;
    step.depth = site.path ? site.path->depth + 1 : 1;
    achar_path *path = new_step(visit);
    if (!path) {
        visit->out_of_memory = true;
        return;
    }
    *path = step;
    schedule(visit, (task){.site = {value, path, site.aside, site.owned}, .owns_step = true});
}

void achar_visit_into(achar_visit *visit, const achar_site *site, achar_value *inner,
                      const char *part)
{
    if (part)
        descend(visit, *site, inner, (achar_path){.part = part});
    else if (is_wanted(visit, inner))
        schedule(visit, (task){.site = {inner, site->path, site->aside, site->owned}});
}

static achar_site set_aside(achar_site site)
{
    site.aside = true;
    return site;
}

static void enter_items(achar_visit *visit, achar_site site, const achar_values *items)
{
    for (uint32_t i = 0; i < items->count; i++)
        descend(visit, site, items->at[i], (achar_path){.slot = &items->at[i], .position = i});
}

/* Objects can share their arguments or attributes. In a tangled pickle, only the first has them. */
static bool claim(achar_visit *visit, const achar_value *part)
{
    if (!part || !visit->is_tangled)
        return true;
    bool is_free = visit->seen[part->id] <= SEARCHED;
    visit->seen[part->id] = FINISHED;
    return is_free;
}

static void enter_arguments(achar_visit *visit, achar_site site, const achar_object *object)
{
    if (!claim(visit, object->arguments))
        return;
    const achar_values *arguments = &object->arguments->items;
    achar_path step = {.is_argument = object->making != ACHAR_MADE_BY_NEW};
    for (; step.position < arguments->count; step.position++) {
        step.slot = &arguments->at[step.position];
        descend(visit, site, *step.slot, step);
    }
}

static void enter_pair(achar_visit *visit, achar_site site, achar_value *mapping, uint32_t position)
{
    achar_value **key = &achar_value_pairs(mapping)->at[(size_t)position * 2];
    descend(visit, site, key[1],
            (achar_path){.mapping = mapping, .slot = key + 1, .position = position});
    if (!achar_value_is_atom(*key))
        descend(visit, set_aside(site), *key,
                (achar_path){.slot = key, .position = position, .is_key = true});
}

static uint32_t count_pairs(achar_value *mapping)
{
    const achar_values *pairs = achar_value_pairs(mapping);
    return pairs ? pairs->count / 2 : 0;
}

static void enter_pairs(achar_visit *visit, achar_site site, achar_value *mapping)
{
    if (mapping != site.value && !claim(visit, mapping))
        return;
    for (uint32_t i = 0; i < count_pairs(mapping); i++)
        enter_pair(visit, site, mapping, i);
}

/* torch.fx pickles a module's attributes as a call's argument, and other modules as their state. */
static achar_value *pickled_attributes(const achar_value *value)
{
    return achar_value_is_call_of(value, "torch.fx.graph_module", "reduce_graph_module")
               ? achar_value_argument(value, 0)
               : achar_value_state(value);
}

static bool is_module_state(achar_value *state)
{
    return achar_value_get(state, "_modules") && achar_value_get(state, "_parameters");
}

bool achar_value_is_module_of(const achar_value *value, const char *module, const char *name)
{
    const achar_value *class =
        achar_value_is(value, ACHAR_VALUE_OBJECT) ? value->object->callable : NULL;
    if (achar_value_is(class, ACHAR_VALUE_PERSISTENT))
        class = achar_value_item(class->persistent_id, 1);
    return achar_value_is_global(class, module, name);
}

achar_value *achar_value_compiled_module(const achar_value *value)
{
    if (!achar_value_is_module_of(value, "torch._dynamo.eval_frame", "OptimizedModule"))
        return NULL;
    achar_value *given = achar_value_argument(value, 0);
    return given ? given
                 : achar_value_get(achar_value_get(achar_value_state(value), "_modules"),
                                   ACHAR_COMPILED_STEP);
}

/* Below protocol 4 a set is a call of `set` on a list. */
static const achar_values *members_of(const achar_value *set)
{
    const achar_value *list = achar_value_argument(set, 0);
    if (achar_value_is(list, ACHAR_VALUE_LIST))
        return &list->items;
    return achar_value_is(set, ACHAR_VALUE_SET) ? &set->items : NULL;
}

static void enter_buffers(achar_visit *visit, achar_site site, achar_value *buffers,
                          const achar_values *transient)
{
    if (!claim(visit, buffers))
        return;
    achar_map names = {0};
    for (size_t i = 0; transient && i < transient->count; i++) {
        const achar_value *name = transient->at[i];
        if (!achar_value_is_text(name))
            continue;
        visit->steps += 1 + name->text.size / BYTES_PER_STEP;
        if (visit->steps > visit->most_steps)
            break;
        size_t *place = achar_map_place(&names, name->text.data, name->text.size);
        if (place)
            *place = i;
        visit->out_of_memory |= !place;
    }
    for (uint32_t i = 0; i < count_pairs(buffers) && visit->steps <= visit->most_steps; i++) {
        const achar_value *name = achar_value_pairs(buffers)->at[(size_t)i * 2];
        achar_text text = achar_value_is_text(name) ? name->text : achar_text_over("");
        visit->steps += text.size / BYTES_PER_STEP;
        bool kept = achar_map_get(&names, text.data, text.size) == ACHAR_NONE;
        enter_pair(visit, kept ? site : set_aside(site), buffers, i);
    }
    achar_map_free(&names);
}

static void enter_module(achar_visit *visit, achar_site site, achar_value *state)
{
    achar_site owner = site;
    owner.owned = true;
    enter_pairs(visit, owner, achar_value_get(state, "_parameters"));
    enter_buffers(visit, owner, achar_value_get(state, "_buffers"),
                  members_of(achar_value_get(state, "_non_persistent_buffers_set")));
    enter_pairs(visit, site, achar_value_get(state, "_modules"));
    for (uint32_t i = 0; i < count_pairs(state); i++) {
        const achar_value *key = achar_value_pairs(state)->at[(size_t)i * 2];
        if (!achar_value_is_string(key, "_parameters") && !achar_value_is_string(key, "_buffers") &&
            !achar_value_is_string(key, "_modules"))
            enter_pair(visit, set_aside(site), state, i);
    }
}

static bool is_dict_or_none(const achar_value *value)
{
    return achar_value_is(value, ACHAR_VALUE_DICT) || achar_value_is(value, ACHAR_VALUE_NONE);
}

static void enter_state(achar_visit *visit, achar_site site, achar_value *state)
{
    achar_value *attributes = achar_value_item(state, 0), *slots = achar_value_item(state, 1);
    if (is_dict_or_none(attributes) && is_dict_or_none(slots) && state->items.count == 2) {
        enter_pairs(visit, site, attributes);
        enter_pairs(visit, site, slots);
    } else {
        achar_visit_into(visit, &site, state, NULL);
    }
}

/* Detects a dict such as EasyDict, which holds each item as an attribute too. */
static bool mirrors(achar_value *state, achar_value *mapping)
{
    return count_pairs(state) && count_pairs(state) == count_pairs(mapping) &&
           achar_value_pairs(state)->at[0] == achar_value_pairs(mapping)->at[0];
}

static void enter_object(achar_visit *visit, achar_site site)
{
    achar_object *object = site.value->object;
    /* A sole dict or list argument, as in Counter({...}), is the object's own contents. */
    achar_value *first = achar_value_argument(site.value, 0);
    if (object->arguments->items.count == 1 &&
        (first->kind == ACHAR_VALUE_DICT || first->kind == ACHAR_VALUE_LIST))
        achar_visit_into(visit, &site, first, NULL);
    else
        enter_arguments(visit, site, object);
    achar_visit_into(visit, &site, object->keywords, NULL);
    enter_items(visit, site, &object->items);
    enter_pairs(visit, site, site.value);
    for (size_t i = 0; i < object->states.count; i++) {
        achar_value *state = object->states.at[i];
        enter_state(visit, mirrors(state, site.value) ? set_aside(site) : site, state);
    }
    for (size_t i = 0; i < object->effects.count; i++)
        enter_state(visit, site, achar_value_argument(object->effects.at[i], 1));
}

/* Returns the object's attributes, unless those of an earlier one were the same. */
static achar_value *unsearched_attributes(achar_visit *visit, const achar_value *value)
{
    achar_value *attributes = pickled_attributes(value);
    if (attributes && visit->is_tangled) {
        if (visit->seen[attributes->id] != UNSEEN)
            return NULL;
        visit->seen[attributes->id] = SEARCHED;
    }
    visit->steps += count_pairs(attributes);
    return attributes;
}

bool achar_visit_pass(achar_visit *visit, const achar_site *site)
{
    achar_value *value = site->value;
    if (value->kind < ACHAR_VALUE_TUPLE)
        return false;
    uint8_t *seen = &visit->seen[value->id];
    if (*seen > SEARCHED && (*seen != HAS_FINDS || site->aside))
        return false;
    bool is_repeat = *seen == HAS_FINDS;
    *seen = FINISHED;
    achar_value *attributes = unsearched_attributes(visit, value);
    achar_value *compiled =
        attributes || achar_value_argument(value, 0) ? achar_value_compiled_module(value) : NULL;
    bool is_module = compiled || is_module_state(attributes);
    if (compiled)
        achar_visit_into(visit, site, compiled, ACHAR_COMPILED_STEP);
    else if (is_module && claim(visit, attributes))
        enter_module(visit, *site, attributes);
    else if (value->kind == ACHAR_VALUE_OBJECT)
        enter_object(visit, *site);
    else if (value->kind == ACHAR_VALUE_DICT)
        enter_pairs(visit, *site, value);
    else
        enter_items(visit, *site, &value->items);

    bool repeats = is_module || value->kind != ACHAR_VALUE_OBJECT || value->object->pairs.count;
    if (repeats && !visit->is_tangled) {
        *seen = OPEN;
        visit->open_repeats += is_repeat;
        schedule(visit, (task){.site.value = value,
                               .leaving = true,
                               .is_repeat = is_repeat,
                               .found_before = visit->found});
    }
    return true;
}

bool achar_visit_enter(achar_visit *visit, const achar_site *site)
{
    if (!achar_visit_pass(visit, site))
        return false;
    achar_value *attributes = pickled_attributes(site->value);
    visit->steps += (uint64_t)count_pairs(attributes) +
                    count_pairs(achar_value_item(attributes, 0)) +
                    count_pairs(achar_value_item(attributes, 1));
    return true;
}

bool achar_visit_spend(achar_visit *visit, size_t size)
{
    visit->steps += 1 + size / BYTES_PER_STEP;
    return visit->steps <= visit->most_steps;
}

achar_value *achar_visit_get(achar_visit *visit, achar_value *mapping, const char *key)
{
    visit->steps += count_pairs(mapping);
    return achar_value_get(mapping, key);
}

void achar_visit_found(achar_visit *visit)
{
    visit->found++;
}

static void put_step(achar_buffer *name, const achar_path *step)
{
    const achar_value *key = step->mapping ? step->slot[-1] : NULL;
    if (step->part)
        achar_buffer_put_text(name, step->part);
    else if (achar_value_is_text(key))
        achar_buffer_put(name, key->text.data, key->text.size);
    else if (achar_value_is(key, ACHAR_VALUE_INT))
        achar_buffer_printf(name, "%" PRId64, key->integer);
    else if (!achar_put_numpy_key(name, key))
        achar_buffer_put_decimal(name, step->position);
}

/* Steps are linked from last to first, so each is written backwards and the name is reversed. */
static void put_step_reversed(achar_buffer *name, const achar_path *step)
{
    size_t start = name->size;
    put_step(name, step);
    achar_reverse(name->data, start, name->size);
}

static size_t size_of_text_key(const achar_path *step)
{
    return step->mapping && achar_value_is_text(step->slot[-1]) ? step->slot[-1]->text.size : 0;
}

void achar_visit_path_name_within(achar_visit *visit, const achar_path *path, size_t longest,
                                  achar_buffer *name)
{
    name->size = 0;
    if (visit->steps > visit->most_steps)
        path = NULL;
    if (path)
        put_step_reversed(name, path);
    while (path && (path = path->parent) && !name->failed) {
        achar_buffer_put_byte(name, '.');
        if (name->size + size_of_text_key(path) > longest) {
            put_step_reversed(name, &(achar_path){.position = path->depth});
            achar_buffer_put_byte(name, '~');
            break;
        }
        put_step_reversed(name, path);
    }
    (void)achar_visit_spend(visit, name->size);
    achar_reverse(name->data, 0, name->size);
    visit->out_of_memory |= !achar_buffer_text(name);
}

void achar_visit_path_name(achar_visit *visit, const achar_path *path, achar_buffer *name)
{
    achar_visit_path_name_within(visit, path, LONGEST_NAME, name);
}

static achar_status drain(achar_visit *visit, achar_visitor visitor, void *context,
                          achar_error *err)
{
    tasks *stack = &visit->stack;
    for (size_t done = 0; done < stack->count && !visit->out_of_memory;) {
        task next = stack->at[visit->is_tangled ? done++ : --stack->count];
        if (next.leaving) {
            visit->seen[next.site.value->id] =
                visit->found > next.found_before ? HAS_FINDS : FINISHED;
            visit->open_repeats -= next.is_repeat;
            continue;
        }
        size_t first = stack->count, postponed = visit->postponed.count;
        achar_status status = visitor(visit, &next.site, context, err);
        if (visit->steps > visit->most_steps)
            return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                              "the pickle's references take more than the limit of %" PRIu64
                              " steps to follow",
                              visit->most_steps);
        if (status != ACHAR_OK)
            return status;
        if (next.owns_step && stack->count == first && visit->postponed.count == postponed)
            drop_step(visit, next.site.path);
        /* Tasks are scheduled in running order, but the stack pops from its end. */
        if (!visit->is_tangled)
            achar_reverse(stack->at, first, stack->count);
    }
    stack->count = 0;
    return visit->out_of_memory ? achar_fail_memory(err) : ACHAR_OK;
}

static achar_status run(const achar_pickle *pickle, bool wants_atoms, bool is_tangled,
                        achar_visitor visitor, void *context, achar_error *err)
{
    achar_visit visit = {
        .wants_atoms = wants_atoms,
        .is_tangled = is_tangled,
        .seen = achar_alloc_array(pickle->value_count, 1),
        .postponing = true,
        .most_steps =
            ACHAR_LIMIT_PATH_STEPS_FLOOR + (uint64_t)pickle->size * ACHAR_LIMIT_PATH_STEPS,
    };
    visit.out_of_memory = !visit.seen;
    achar_visit_into(&visit, &(achar_site){0}, pickle->root, NULL);
    achar_status status = drain(&visit, visitor, context, err);
    visit.postponing = false;
    for (size_t i = 0; i < visit.postponed.count && status == ACHAR_OK; i++) {
        schedule(&visit, visit.postponed.at[i]);
        status = drain(&visit, visitor, context, err);
    }
    achar_free(visit.seen);
    achar_free(visit.stack.at);
    achar_free(visit.postponed.at);
    achar_arena_free(&visit.arena);
    return status;
}

typedef struct rehearsal {
    uint64_t repeats, most_repeats; /* in steps */
    achar_buffer name;
} rehearsal;

/* Stands for any visitor. It finds and names each value that could be a tensor. */
static achar_status rehearse(achar_visit *visit, const achar_site *site, void *context,
                             achar_error *err)
{
    (void)err;
    rehearsal *r = context;
    uint64_t before = visit->steps;
    const achar_value *value = site->value;
    (void)achar_visit_pass(visit, site);
    if (value->kind < ACHAR_VALUE_TUPLE ||
        (value->kind == ACHAR_VALUE_OBJECT && visit->seen[value->id] == FINISHED)) {
        achar_visit_found(visit);
        if (visit->open_repeats)
            achar_visit_path_name(visit, site->path, &r->name);
    }
    if (visit->open_repeats)
        r->repeats += visit->steps - before;
    return r->repeats > r->most_repeats ? ACHAR_E_LIMIT : ACHAR_OK;
}

/* The choice depends on the pickle alone, so that all of its visitors meet the same paths. */
achar_status achar_pickle_visit(const achar_pickle *pickle, bool wants_atoms, achar_visitor visitor,
                                void *context, achar_error *err)
{
    uint64_t size = pickle->size;
    rehearsal r = {.most_repeats = achar_min(size * REPEATS_PER_FIRST_BYTE, MOST_FIRST_REPEATS) +
                                   size * REPEATS_PER_BYTE};
    achar_status status =
        pickle->shares_parts ? run(pickle, wants_atoms, false, rehearse, &r, NULL) : ACHAR_OK;
    achar_buffer_free(&r.name);
    return status == ACHAR_E_MEMORY
               ? achar_fail_memory(err)
               : run(pickle, wants_atoms, status == ACHAR_E_LIMIT, visitor, context, err);
}
