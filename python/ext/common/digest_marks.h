/* Markers that the walk writes, as operands of EXT1, in a stream meant for a fingerprint. Such a
 * stream never defers a dict key, since no loader will hash it. */
#ifndef ACHAR_EXT_DIGEST_MARKS_H
#define ACHAR_EXT_DIGEST_MARKS_H

typedef enum {
    MARK_NAMED = 1, /* value, label -> the two as a Named */
    MARK_WRAPPED,   /* the same, for the role "wrapped" */
    MARK_SET_STATE, /* object, setter, object, state -> object */
} digest_mark;

#endif
