/* Rearranges a block of numbers into parts, each with the bytes that play one role in them, and
 * back. The parts together are as long as the block. docs/internals/format.md defines them. */
#ifndef ACHAR_SYNTAX_FLOATS_PLANES_H
#define ACHAR_SYNTAX_FLOATS_PLANES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ACHAR_MAX_PLANES 8
#define ACHAR_MAX_PARTS (ACHAR_MAX_PLANES + 1)

/* Each does what the one before it does, and more. The numbers are part of the format. */
typedef enum achar_filter {
    ACHAR_FILTER_PLANES,  /* part i has byte i of each number */
    ACHAR_FILTER_ROTATED, /* the sign moves down, so that 8 bits of exponent fill the last plane */
    ACHAR_FILTER_NIBBLES, /* that plane, less `base`, becomes two parts: low and high nibbles */
} achar_filter;

typedef struct achar_planes {
    size_t size; /* of the block */
    uint8_t width, filter, base;
    unsigned char *parts[ACHAR_MAX_PARTS];
} achar_planes;

/* Whether the size, width, filter and base suit each other. The functions below need that. */
bool achar_planes_are_valid(const achar_planes *planes);

static inline size_t achar_planes_part_count(const achar_planes *planes)
{
    return planes->width + (planes->filter == ACHAR_FILTER_NIBBLES);
}

static inline size_t achar_planes_part_size(const achar_planes *planes, size_t part)
{
    bool has_nibbles = planes->filter == ACHAR_FILTER_NIBBLES && part + 1 >= planes->width;
    return planes->size / planes->width / (has_nibbles ? 2 : 1);
}

/* Fills the parts from the block. */
void achar_planes_split(const achar_planes *planes, const unsigned char *block);

/* Writes bytes [begin, begin + size) of the block to `dst`. Only reads the parts. */
void achar_planes_join(const achar_planes *planes, size_t begin, unsigned char *dst, size_t size);

#endif
