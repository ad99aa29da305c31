#include "tensor/names.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/utf8.h"

#define CHECKPOINTING "torch.distributed.algorithms._checkpoint.checkpoint_wrapper"

const char *achar_join_names(const char *prefix, const char *name, achar_arena *arena)
{
    size_t size = strlen(prefix) + strlen(name) + sizeof ".";
    char *joined = achar_arena_array(arena, size, 1);
    if (joined)
        (void)snprintf(joined, size, "%s%s%s", prefix, *prefix && *name ? "." : "", name);
    return joined;
}

const achar_wrapper achar_wrappers[] = {
    {"torch._dynamo.eval_frame", "OptimizedModule", ACHAR_COMPILED_STEP},
    {"torch.nn.parallel.data_parallel", "DataParallel", ACHAR_PARALLEL_STEP},
    {"torch.nn.parallel.distributed", "DistributedDataParallel", ACHAR_PARALLEL_STEP},
    {CHECKPOINTING, "ActivationWrapper", "_checkpoint_wrapped_module"},
    {CHECKPOINTING, "CheckpointWrapper", "_checkpoint_wrapped_module"},
    {CHECKPOINTING, "OffloadWrapper", "_checkpoint_wrapped_module"},
    {"torch.distributed.fsdp.fully_sharded_data_parallel", "FullyShardedDataParallel",
     "_fsdp_wrapped_module"},
    {NULL, NULL, NULL},
};

bool achar_is_reserved_step(achar_text step)
{
    for (const achar_wrapper *wrapper = achar_wrappers; wrapper->step; wrapper++)
        if (achar_text_is(step, wrapper->step))
            return !achar_text_is(step, ACHAR_PARALLEL_STEP);
    return false;
}

void achar_put_escaped(achar_buffer *out, achar_text raw, bool for_archive)
{
    size_t copied = 0;
    for (size_t at = 0, end; at < raw.size; at = end) {
        uint32_t c;
        size_t width = achar_utf8_decode(raw.data + at, raw.size - at, &c);
        end = at + (width ? width : 1);
        if (width && (for_archive ? !achar_is_control(c) && c != '%' && c != '/' && c != '\\' : c))
            continue;
        achar_buffer_put(out, raw.data + copied, at - copied);
        for (copied = at; copied < end; copied++)
            achar_buffer_printf(out, "%%%02X", (unsigned char)raw.data[copied]);
    }
    if (copied < raw.size)
        achar_buffer_put(out, raw.data + copied, raw.size - copied);
}

size_t achar_percent_decode(char *out, achar_text name)
{
    size_t size = 0;
    for (size_t i = 0; i < name.size; i++) {
        const char *at = name.data + i;
        if (*at == '%' && i + 2 < name.size && isxdigit((unsigned char)at[1]) &&
            isxdigit((unsigned char)at[2])) {
            out[size++] = (char)strtoul((char[]){at[1], at[2], 0}, NULL, 16);
            i += 2;
        } else {
            out[size++] = *at;
        }
    }
    return size;
}

const char *achar_unescape_name(const char *name, achar_arena *arena)
{
    if (!strchr(name, '%'))
        return name;
    char *key = achar_arena_array(arena, strlen(name) + 1, 1);
    size_t size = key ? achar_percent_decode(key, (achar_text){name, strlen(name)}) : 0;
    uint32_t character;
    for (size_t i = 0, width; i < size; i += width)
        if (!(width = achar_utf8_decode(key + i, size - i, &character)) || !character)
            return name;
    return key;
}

achar_text achar_name_tail(achar_text name, size_t limit)
{
    if (name.size <= limit)
        return name;
    size_t start = name.size - limit;
    if (name.data[start - 1] == '%')
        start += 2;
    else if (start > 1 && name.data[start - 2] == '%')
        start += 1;
    while (start < name.size && ((unsigned char)name.data[start] & 0xC0) == 0x80)
        start++;
    return (achar_text){name.data + start, name.size - start};
}

const char *achar_suffixed_name(achar_text name, size_t limit, const achar_map *taken,
                                size_t *tried, achar_arena *arena)
{
    char suffix[24], *suffixed = achar_arena_array(arena, name.size + sizeof suffix, 1);
    while (suffixed) {
        size_t added = (size_t)snprintf(suffix, sizeof suffix, "~%zu", 2 + (*tried)++);
        achar_text tail = achar_name_tail(name, limit - added);
        memcpy(suffixed, tail.data, tail.size);
        memcpy(suffixed + tail.size, suffix, added + 1);
        if (achar_map_get(taken, suffixed, tail.size + added) == ACHAR_NONE)
            break;
    }
    return suffixed;
}
