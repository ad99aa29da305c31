/* Visiting the values of a pickle under the paths that a person would use: keys, indexes and
 * attribute names, and inside a torch module the names of its state_dict. */
#ifndef ACHAR_SYNTAX_PICKLE_VISIT_H
#define ACHAR_SYNTAX_PICKLE_VISIT_H

#include "base/buffer.h"
#include "syntax/pickle/values.h"

/* The last step of a path. The root's path is NULL. Paths last as long as the visit. */
typedef struct achar_path {
    const struct achar_path *parent;
    achar_value *mapping; /* if the step is a key, which is then `slot[-1]` */
    achar_value **slot;   /* where the value is held; NULL for a part that the visitor named */
    const char *part;
    uint32_t position;
    uint32_t depth;
    bool is_key;      /* the value is a mapping's key itself */
    bool is_argument; /* of a call; what __new__ is given counts as items, as in a named tuple */
} achar_path;

typedef struct achar_site {
    achar_value *value;
    const achar_path *path;
    /* Reached through a dict's key, or through what a module keeps outside its state_dict. Such
     * sites come after all others. */
    bool aside;
    bool owned; /* it is, or lies in, a parameter or buffer under its state_dict name */
} achar_site;

typedef struct achar_visit achar_visit;

/* Goes no further into the value unless it calls one of the functions below. */
typedef achar_status (*achar_visitor)(achar_visit *visit, const achar_site *site, void *context,
                                      achar_error *err);

/* Visits the root, and then depth first whatever the visitor enters. Atoms are left out unless
 * they are wanted. Fails as the visitor does, or with ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_pickle_visit(const achar_pickle *pickle, bool wants_atoms, achar_visitor visitor,
                                void *context, achar_error *err);

/* Goes on to what the site's value holds. A value is entered once, except that a plain container or
 * a module in which something was found is entered under each path that does not lie inside it.
 * Returns whether it was entered. */
bool achar_visit_enter(achar_visit *visit, const achar_site *site);

/* Marks the current site as worth reaching by other paths too. */
void achar_visit_found(achar_visit *visit);

/* Goes on to `inner`, unless it is NULL: under the site's own path, or under one more step. */
void achar_visit_into(achar_visit *visit, const achar_site *site, achar_value *inner,
                      const char *part);

/* Replaces the contents of `name` with the path's steps, joined by dots and not escaped. */
void achar_visit_path_name(achar_visit *visit, const achar_path *path, achar_buffer *name);

/* Counts a visitor's own work on `size` bytes towards the limit, and is false once that is passed.
 */
bool achar_visit_spend(achar_visit *visit, size_t size);

/* achar_value_get, with the search counted towards the limit. */
achar_value *achar_visit_get(achar_visit *visit, achar_value *mapping, const char *key);

/* Whether it is a torch module of this class, which the legacy format gives in a persistent id. */
bool achar_value_is_module_of(const achar_value *value, const char *module, const char *name);

/* The module inside what torch.compile made, or NULL. */
achar_value *achar_value_compiled_module(const achar_value *value);

#endif
