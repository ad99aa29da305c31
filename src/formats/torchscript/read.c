/* Reads the weights of a module that torch.jit.save wrote. It is torch's ZIP with a pickle of the
 * module, whose objects have their attributes for state. code/ defines their classes, and
 * constants.pkl has the values that the code itself refers to. */
#include <stdio.h>

#include "base/checked.h"
#include "base/error.h"
#include "formats/torchscript/classes.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "read/torch/records.h"

#define CLASSES_IN_CPP "__torch__.torch.classes."

/* In the visits, a site is `owned` if its tensors are weights: it is a parameter, a buffer or a
 * constant, or it lies in packed state, which only its class's code can interpret. */
typedef struct listing {
    achar_reader *reader;
    achar_script_classes classes;
    achar_arena steps;
} listing;

static bool probe(const achar_reader *reader)
{
    return achar_torch_find_record(reader, "data.pkl") != ACHAR_NONE &&
           achar_torch_find_record(reader, "constants.pkl") != ACHAR_NONE;
}

static achar_status enter_module(listing *l, achar_visit *visit, const achar_site *site,
                                 const achar_script_class *class, achar_error *err)
{
    const achar_values *pairs = achar_value_pairs(achar_value_state(site->value));
    for (size_t i = 0; pairs && i < pairs->count; i += 2) {
        achar_value *key = pairs->at[i], *value = pairs->at[i + 1];
        if (!achar_value_is_text(key) || memchr(key->text.data, 0, key->text.size))
            return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                              "an attribute's name is malformed");
        if (!achar_visit_spend(visit, key->text.size))
            break;
        achar_site holder = *site;
        holder.owned = class->lists_buffers ? achar_map_get(&class->state, key->text.data,
                                                            key->text.size) != ACHAR_NONE
                                            : achar_is_torch_tensor(value);
        const char *step = achar_arena_text(&l->steps, key->text.data, key->text.size);
        if (!step)
            return achar_fail_memory(err);
        achar_visit_into(visit, &holder, value, step);
    }
    return ACHAR_OK;
}

static achar_status enter_object(listing *l, achar_visit *visit, const achar_site *site,
                                 const achar_global *name, achar_error *err)
{
    achar_value *state = achar_value_state(site->value);
    achar_site packed = {.path = site->path, .owned = true};
    if (site->owned || achar_text_starts(name->module, CLASSES_IN_CPP)) {
        achar_visit_into(visit, &packed, state, NULL);
        return ACHAR_OK;
    }
    /* Where repair has lost a class's code, all of its tensors are worth having. */
    static const achar_script_class lost = {.is_module = true};
    const achar_script_class *class;
    achar_status status = achar_script_class_find(&l->classes, name, &class, err);
    if (status != ACHAR_OK || !achar_visit_spend(visit, name->module.size + name->name.size))
        return status;
    if (!class && !l->reader->salvaging)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the file lacks the code of its class '%.*s'",
                          (int)achar_min(name->name.size, 200), name->name.data);
    class = class ? class : &lost;
    if (!class->is_module)
        return ACHAR_OK;
    if (!class->has_own_state && achar_value_is(state, ACHAR_VALUE_DICT))
        return enter_module(l, visit, site, class, err);
    /* The step keeps a key of this state from passing for the parameter of that name. */
    achar_visit_into(visit, &packed, state, "__getstate__");
    return ACHAR_OK;
}

static achar_status visit_state(achar_visit *visit, const achar_site *site, void *context,
                                achar_error *err)
{
    const achar_value *class =
        site->value->kind == ACHAR_VALUE_OBJECT ? site->value->object->callable : NULL;
    const achar_global *name = achar_value_is(class, ACHAR_VALUE_GLOBAL) ? class->global : NULL;
    if (name && achar_text_starts(name->module, "__torch__"))
        return enter_object(context, visit, site, name, err);
    if (name &&
        achar_text_is(name->module, "torch.jit._pickle")) /* These give a container its type. */
        achar_visit_into(visit, site, achar_value_argument(site->value, 0), NULL);
    else if (site->owned)
        (void)achar_visit_enter(visit, site);
    return ACHAR_OK;
}

/* The root is a tuple, whose items get the names that the code has for them. */
static achar_status visit_constants(achar_visit *visit, const achar_site *site, void *context,
                                    achar_error *err)
{
    if (site->path)
        return visit_state(visit, site, context, err);
    if (site->value->kind != ACHAR_VALUE_TUPLE)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "constants.pkl holds no tuple");
    listing *l = context;
    for (size_t i = 0; i < site->value->items.count; i++) {
        char name[32];
        int size = snprintf(name, sizeof name, "CONSTANTS.c%zu", i);
        const char *step = achar_arena_text(&l->steps, name, (size_t)size);
        if (!step)
            return achar_fail_memory(err);
        achar_visit_into(visit, &(achar_site){.owned = true}, site->value->items.at[i], step);
    }
    return ACHAR_OK;
}

static achar_status list_weights(listing *l, achar_error *err)
{
    achar_reader *reader = l->reader;
    const achar_value *module = achar_torch_file_of(reader)->pickle.root;
    if (module->kind != ACHAR_VALUE_OBJECT)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "data.pkl holds no module");
    achar_status status = achar_script_classes_read(&l->classes, reader, err);
    if (status == ACHAR_OK)
        status = achar_torch_list_owned(reader, visit_state, l, err);
    /* Freezing makes constants of the weights, and removes the `training` attribute. Tracing a
     * function makes constants of those that it uses. Other modules' constants are no weights. */
    if (status != ACHAR_OK ||
        (reader->table.entry_count && achar_value_attribute(module, "training")))
        return status;
    achar_torch_detach(reader);
    status = achar_torch_read_records(reader, "constants.pkl", "constants/", err);
    return status == ACHAR_OK ? achar_torch_list_owned(reader, visit_constants, l, err) : status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    listing l = {.reader = reader};
    achar_status status = achar_torch_read_records(reader, "data.pkl", "data/", err);
    if (status == ACHAR_OK)
        status = list_weights(&l, err);
    achar_script_classes_free(&l.classes);
    achar_arena_free(&l.steps);
    achar_torch_detach(reader);
    return status;
}

const achar_format achar_torchscript_format = {
    .name = "torchscript",
    .also_holds = "the module's code and the attributes outside its state_dict",
    .probe = probe,
    .read_index = read_index,
};
