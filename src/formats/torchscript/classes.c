/* The class `a.b.Linear` is in the record code/a/b.py. torch prints it in a fixed form, with each
 * string on one line, so it is enough to look at how lines start:
 *
 *     class Linear(Module):
 *       __parameters__ = ["weight", "bias", ]
 *       __buffers__ = []
 *       def __setstate__(self: ... */
#include "formats/torchscript/classes.h"

#include "base/error.h"
#include "base/memory.h"
#include "read/torch/records.h"
#include "syntax/limits.h"

#define SUFFIX ".py"

/* Takes the text up to the next `end`, or all of it, and drops that `end`. */
static achar_text take_until(achar_text *text, char end)
{
    const char *found = memchr(text->data, end, text->size);
    achar_text taken = {text->data, found ? (size_t)(found - text->data) : text->size};
    size_t used = taken.size + (found != NULL);
    *text = (achar_text){text->data + used, text->size - used};
    return taken;
}

static bool take_start(achar_text *text, const char *start)
{
    size_t size = strlen(start);
    if (!achar_text_starts(*text, start))
        return false;
    *text = (achar_text){text->data + size, text->size - size};
    return true;
}

/* Returns the class's full name in a buffer that the next call reuses, or NULL. */
static const char *full_name(achar_script_classes *classes, achar_text module, achar_text name)
{
    achar_buffer *joined = &classes->name;
    joined->size = 0;
    achar_buffer_put(joined, module.data, module.size);
    achar_buffer_put_byte(joined, '.');
    achar_buffer_put(joined, name.data, name.size);
    for (size_t i = 0; !joined->failed && i < module.size; i++)
        if (joined->data[i] == '/')
            joined->data[i] = '.';
    return achar_buffer_text(joined);
}

static achar_script_class *add_class(achar_script_classes *classes, achar_text module,
                                     achar_text line)
{
    achar_text heading = take_until(&line, ':');
    const char *name = full_name(classes, module, take_until(&heading, '('));
    const char *key = name ? achar_arena_copy(&classes->arena, name, classes->name.size) : NULL;
    achar_script_class *at =
        key ? achar_grow(classes->at, &classes->capacity, classes->count + 1, sizeof *at) : NULL;
    if (!at)
        return NULL;
    classes->at = at;
    size_t *place = achar_map_place(&classes->by_name, key, classes->name.size);
    if (!place)
        return NULL;
    *place = classes->count++;
    at[*place] = (achar_script_class){.is_module = achar_text_is(heading, "Module)")};
    return &at[*place];
}

/* torch quotes these names without escaping them. */
static bool add_names(achar_script_class *class, achar_text list)
{
    for (take_until(&list, '"'); list.size; take_until(&list, '"')) {
        achar_text name = take_until(&list, '"');
        size_t *place = achar_map_place(&class->state, name.data, name.size);
        if (!place)
            return false;
        *place = 0;
    }
    return true;
}

static bool read_line(achar_script_class *class, achar_text line)
{
    class->has_own_state |= take_start(&line, "  def __setstate__(");
    bool has_buffers = take_start(&line, "  __buffers__ = [");
    class->lists_buffers |= has_buffers;
    return !(has_buffers || take_start(&line, "  __parameters__ = [")) || add_names(class, line);
}

static achar_status read_code(achar_script_classes *classes, achar_text module, achar_text code,
                              achar_error *err)
{
    achar_script_class *class = NULL;
    while (code.size) {
        achar_text line = take_until(&code, '\n');
        bool starts_class = take_start(&line, "class ");
        if (starts_class &&
            (classes->count == ACHAR_LIMIT_SCRIPT_CLASSES || module.size > ACHAR_LIMIT_SCRIPT_PATH))
            return achar_fail(err, ACHAR_E_LIMIT, ACHAR_NO_OFFSET,
                              "the code is past the limit of %u classes, or of %u bytes in a path",
                              ACHAR_LIMIT_SCRIPT_CLASSES, ACHAR_LIMIT_SCRIPT_PATH);
        if (starts_class ? !(class = add_class(classes, module, line))
                         : class && !read_line(class, line))
            return achar_fail_memory(err);
    }
    return ACHAR_OK;
}

achar_status achar_script_classes_read(achar_script_classes *classes, achar_reader *reader,
                                       achar_error *err)
{
    achar_status status = ACHAR_OK;
    for (size_t i = 0; status == ACHAR_OK && i < reader->table.member_count; i++) {
        const char *path = achar_torch_record_name(reader, i, "code/");
        achar_text code;
        if (path && achar_ends_with(path, SUFFIX) &&
            (status = achar_reader_keep_member(reader, i, &code, err)) == ACHAR_OK)
            status =
                read_code(classes, (achar_text){path, strlen(path) - strlen(SUFFIX)}, code, err);
    }
    return status;
}

achar_status achar_script_class_find(achar_script_classes *classes, const achar_global *name,
                                     const achar_script_class **class, achar_error *err)
{
    const char *key = full_name(classes, name->module, name->name);
    if (!key)
        return achar_fail_memory(err);
    size_t index = achar_map_get(&classes->by_name, key, classes->name.size);
    *class = index == ACHAR_NONE ? NULL : &classes->at[index];
    return ACHAR_OK;
}

void achar_script_classes_free(achar_script_classes *classes)
{
    for (size_t i = 0; i < classes->count; i++)
        achar_map_free(&classes->at[i].state);
    achar_free(classes->at);
    achar_map_free(&classes->by_name);
    achar_arena_free(&classes->arena);
    achar_buffer_free(&classes->name);
}
