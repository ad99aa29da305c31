#include "syntax/json/merge.h"

#include "syntax/json/read.h"
#include "syntax/json/write.h"

static void add_items(achar_buffer *out, achar_text object, achar_text except)
{
    if (!object.data)
        return;
    achar_arena arena = {0};
    achar_json json = achar_json_over(object, &arena);
    achar_text key;
    for (achar_json_object(&json); achar_json_key(&json, &key);) {
        achar_text value = achar_json_skip(&json);
        const char *name = achar_arena_text(&arena, key.size ? key.data : "", key.size);
        out->failed |= !name;
        if (name && !(except.data && achar_json_find(except, name).data)) {
            achar_json_add_key(out, key);
            achar_json_add_raw(out, NULL, value);
        }
    }
    out->failed |= json.status != ACHAR_OK;
    achar_arena_free(&arena);
}

achar_text achar_json_merge(achar_buffer *out, achar_text old, achar_text changes)
{
    achar_json_begin(out, NULL, '{');
    add_items(out, old, changes);
    add_items(out, changes, (achar_text){0});
    achar_json_end(out, "}");
    return out->failed ? (achar_text){0} : (achar_text){(const char *)out->data, out->size};
}
