/* Decides which tensors share a member: identical views, and views that overlap. */
#ifndef ACHAR_FORMATS_ACHAR_PLAN_SHARING_H
#define ACHAR_FORMATS_ACHAR_PLAN_SHARING_H

#include "formats/achar/writer.h"

/* The tensors that will share one member. */
typedef struct achar_group {
    size_t owner; /* the tensor whose name and values it has; ACHAR_NONE for a nameless span */
    uint64_t low, high;           /* the memory in use */
    uint64_t lead;                /* zeros in front of a nameless span, which align its views */
    const achar_tensor **tensors; /* none for an empty tensor's group */
    size_t count;
} achar_group;

typedef struct achar_share {
    size_t group;
    bool dense; /* identical to the group's owner; otherwise a strided view into the group */
} achar_share;

/* Fills `shares` for each tensor that is not absent. `groups` has room for `count` groups, whose
 * lists of tensors go into `arena`. Every view must have passed achar_view_measure. */
achar_status achar_plan_sharing(const achar_tensor *tensors, size_t count, achar_share *shares,
                                achar_group *groups, achar_arena *arena, achar_error *err);

#endif
