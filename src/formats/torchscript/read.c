/* Reads the state_dict of a module that torch.jit.save wrote. It is torch's ZIP with a pickle of
 * the module, whose objects have their attributes for state. code/ defines their classes, and
 * constants.pkl has the tensors that the code itself refers to. */
#include "base/checked.h"
#include "base/error.h"
#include "base/error_context.h"
#include "formats/torchscript/classes.h"
#include "read/torch/file.h"
#include "read/torch/pickle.h"
#include "read/torch/records.h"
#include "syntax/limits.h"
#include "tensor/names.h"

#define CLASSES_IN_CPP "__torch__.torch.classes."

/* In the visit, a site is `owned` if it is a parameter or a buffer, and `aside` if it lies in state
 * that only its class's code can interpret. */
typedef struct listing {
    achar_reader *reader;
    achar_script_classes classes;
    achar_buffer path, name;
    achar_arena steps;
} listing;

static bool probe(const achar_reader *reader)
{
    return achar_torch_find_record(reader, "data.pkl") != ACHAR_NONE &&
           achar_torch_find_record(reader, "constants.pkl") != ACHAR_NONE;
}

/* Returns the site's name in the table's arena, or NULL when memory runs out. */
static const char *name_of(listing *l, achar_visit *visit, const achar_site *site)
{
    achar_visit_path_name(visit, site->path, &l->path);
    l->name.size = 0;
    achar_put_escaped(&l->name, (achar_text){(const char *)l->path.data, l->path.size}, false);
    const char *name = achar_buffer_text(&l->name);
    return name ? achar_arena_text(&l->reader->table.arena, name, l->name.size) : NULL;
}

static achar_status describe(achar_reader *reader, achar_value *value, achar_entry *entry,
                             achar_error *err)
{
    achar_torch_call call;
    if (!achar_as_torch_tensor(value, &call) || call.quantizer)
        return achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                          "it is sparse or quantized, and achar reads only the plain tensors of a "
                          "TorchScript module");
    achar_status status = achar_torch_describe(reader, value, &reader->table.arena, entry, err);
    if (status == ACHAR_OK && achar_entry_is_absent(entry) && !reader->salvaging)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "its storage is missing from the file, or is too short");
    return status;
}

static achar_status add_tensor(listing *l, achar_visit *visit, const achar_site *site,
                               achar_error *err)
{
    const char *name = name_of(l, visit, site);
    achar_entry *entry = name ? achar_table_add_entry(&l->reader->table) : NULL;
    if (!entry)
        return achar_fail_memory(err);
    achar_status status = describe(l->reader, site->value, entry, err);
    entry->name = name;
    return achar_error_in(status, "tensor", name, err);
}

static achar_status refuse_packed(listing *l, achar_visit *visit, const achar_site *site,
                                  achar_error *err)
{
    const char *name = name_of(l, visit, site);
    return name ? achar_fail(err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                             "the TorchScript module is quantized or packs its weights: only its "
                             "own code can name the tensor at '%.200s' (torch.jit.load runs it)",
                             name)
                : achar_fail_memory(err);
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
    /* Where repair has lost a class's code, all of its tensors are worth having. */
    static const achar_script_class lost = {.is_module = true};
    const achar_script_class *class;
    achar_status status = achar_script_class_find(&l->classes, name, &class, err);
    if (status != ACHAR_OK || !achar_visit_spend(visit, name->module.size + name->name.size))
        return status;
    bool is_in_cpp = achar_text_starts(name->module, CLASSES_IN_CPP);
    if (!class && !is_in_cpp && !l->reader->salvaging)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET,
                          "the file lacks the code of its class '%.*s'",
                          (int)achar_min(name->name.size, 200), name->name.data);
    class = class ? class : &lost;
    achar_value *state = achar_value_state(site->value);
    if (!is_in_cpp && !class->is_module)
        return ACHAR_OK;
    if (!is_in_cpp && !class->has_own_state && achar_value_is(state, ACHAR_VALUE_DICT))
        return enter_module(l, visit, site, class, err);
    achar_visit_into(visit, &(achar_site){.path = site->path, .aside = true}, state, NULL);
    return ACHAR_OK;
}

static achar_status visit(achar_visit *visit, const achar_site *site, void *context,
                          achar_error *err)
{
    listing *l = context;
    if (site->path && site->path->depth > ACHAR_LIMIT_TORCH_DEPTH)
        return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                          "the pickle's nesting is past the limit of %u levels",
                          ACHAR_LIMIT_TORCH_DEPTH);
    if (site->owned)
        return add_tensor(l, visit, site, err);
    if (site->aside && achar_is_torch_tensor(site->value))
        return refuse_packed(l, visit, site, err);
    const achar_value *class =
        site->value->kind == ACHAR_VALUE_OBJECT ? site->value->object->callable : NULL;
    if (site->aside)
        (void)achar_visit_enter(visit, site);
    else if (achar_value_is(class, ACHAR_VALUE_GLOBAL) &&
             achar_text_starts(class->global->module, "__torch__"))
        return enter_object(l, visit, site, class->global, err);
    return ACHAR_OK;
}

/* Freezing moves weights into the code's constants, and removes the `training` attribute. Tracing a
 * function makes constants of the weights that it uses. */
static achar_status refuse_frozen(const achar_reader *reader, const achar_value *root,
                                  achar_error *err)
{
    if (reader->table.entry_count && achar_value_attribute(root, "training"))
        return ACHAR_OK;
    for (size_t i = 0; i < reader->table.member_count; i++) {
        const char *key = achar_torch_record_name(reader, i, "constants/");
        if (key && *key)
            return achar_fail(
                err, ACHAR_E_UNSUPPORTED, ACHAR_NO_OFFSET,
                "the TorchScript module is frozen or is a traced function: its weights are "
                "constants without names (torch.jit.load runs it)");
    }
    return ACHAR_OK;
}

static achar_status list_state(listing *l, achar_error *err)
{
    const achar_pickle *pickle = &achar_torch_file_of(l->reader)->pickle;
    if (pickle->root->kind != ACHAR_VALUE_OBJECT)
        return achar_fail(err, ACHAR_E_CORRUPT, ACHAR_NO_OFFSET, "data.pkl holds no module");
    achar_status status = achar_script_classes_read(&l->classes, l->reader, err);
    if (status == ACHAR_OK)
        status = achar_pickle_visit(pickle, false, visit, l, err);
    return status == ACHAR_OK ? refuse_frozen(l->reader, pickle->root, err) : status;
}

static achar_status read_index(achar_reader *reader, achar_error *err)
{
    listing l = {.reader = reader};
    achar_status status = achar_torch_read_records(reader, err);
    if (status == ACHAR_OK)
        status = list_state(&l, err);
    achar_script_classes_free(&l.classes);
    achar_buffer_free(&l.path);
    achar_buffer_free(&l.name);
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
