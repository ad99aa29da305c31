#include "ops/convert/left_behind.h"

/* Lists the keys of a JSON object, or the "name" of each item of a JSON array. */
static void list_names(achar_left_names *list, achar_text text, achar_arena *arena)
{
    achar_buffer names = {0};
    achar_json json = achar_json_over(text, arena);
    bool is_object = achar_json_peek(&json) == ACHAR_JSON_OBJECT;
    (is_object ? achar_json_object : achar_json_array)(&json);
    for (achar_text name; is_object ? achar_json_key(&json, &name) : achar_json_item(&json);) {
        achar_text item = achar_json_skip(&json);
        achar_json inner = achar_json_over(achar_json_find(item, "name"), arena);
        name = is_object ? name : achar_json_string(&inner);
        const char *kept = achar_arena_text(arena, name.size ? name.data : "", name.size);
        if (kept)
            achar_buffer_put(&names, (const void *)&kept, sizeof kept);
    }
    list->names = names.failed ? NULL : achar_arena_copy(arena, names.data, names.size);
    list->count = list->names ? names.size / sizeof *list->names : 0;
    achar_buffer_free(&names);
}

static void list_values(achar_left_names *list, const achar_object_info *info, achar_arena *arena)
{
    const char **names = achar_arena_array(arena, info->value_count, sizeof *names);
    for (size_t i = 0; names && i < info->value_count; i++)
        names[list->count++] = info->values[i].name;
    list->names = names;
}

/* Removes the names that are in `kept`. Any stay for which memory runs out. */
static void remove_names(achar_left_names *list, achar_left_names kept)
{
    achar_map names = {0};
    for (size_t i = 0; i < kept.count; i++) {
        size_t *place = achar_map_place(&names, kept.names[i], strlen(kept.names[i]));
        if (place)
            *place = i;
    }
    size_t count = 0;
    for (size_t i = 0; i < list->count; i++)
        if (achar_map_get(&names, list->names[i], strlen(list->names[i])) == ACHAR_NONE)
            list->names[count++] = list->names[i];
    list->count = count;
    achar_map_free(&names);
}

void achar_left_behind_list(achar_left_behind *left, const achar_conversion *conversion,
                            const achar_reader *reader)
{
    *left = (achar_left_behind){
        .kinds[ACHAR_LEFT_TENSORS] = {conversion->left_out, conversion->left_out_count}};
    const achar_object_info *info = &conversion->lost_object;
    list_values(&left->kinds[ACHAR_LEFT_VALUES], info, &left->arena);
    if (info->code.data)
        list_names(&left->kinds[ACHAR_LEFT_CODE], info->code, &left->arena);
    bool may_lack_keys = !conversion->kept_metadata || conversion->scalars.data;
    if (may_lack_keys && reader->metadata.data && !reader->format->metadata_in_shards)
        list_names(&left->kinds[ACHAR_LEFT_METADATA], reader->metadata, &left->arena);
    if (conversion->scalars.data) {
        achar_left_names kept;
        list_names(&kept, conversion->scalars, &left->arena);
        remove_names(&left->kinds[ACHAR_LEFT_VALUES], kept);
        remove_names(&left->kinds[ACHAR_LEFT_METADATA], kept);
    }
}
