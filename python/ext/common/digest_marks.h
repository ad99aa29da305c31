/* What the walk adds to a stream that is written for a fingerprint, as the operands of EXT1.
 * Such a stream also leaves every key in its place, since no loader will hash it. */
#ifndef ACHAR_EXT_DIGEST_MARKS_H
#define ACHAR_EXT_DIGEST_MARKS_H

typedef enum {
    MARK_NAMED = 1, /* value, label -> the two as a Named */
    MARK_WRAPPED,   /* the same, for the role "wrapped" */
    MARK_SET_STATE, /* object, setter, object, state -> object */
} digest_mark;

#endif
