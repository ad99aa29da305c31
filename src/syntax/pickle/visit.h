/* Visits the values of a pickle under dotted paths of keys, indexes and attribute names. Inside a
 * torch module, the paths are those of its state_dict. */
#ifndef ACHAR_SYNTAX_PICKLE_VISIT_H
#define ACHAR_SYNTAX_PICKLE_VISIT_H

#include "base/buffer.h"
#include "syntax/pickle/values.h"

/* The last step of a path. The root's path is NULL. A path lasts as long as its site. */
typedef struct achar_path {
    const struct achar_path *parent;
    achar_value *mapping; /* set if the step is a key, which is then `slot[-1]` */
    achar_value **slot;   /* where the value is held; NULL for a part that the visitor named */
    const char *part;
    uint32_t position;
    uint32_t depth;
    bool is_key;      /* the value is a mapping's key itself */
    bool is_argument; /* of a call, but not of __new__, whose arguments count as items */
} achar_path;

/* A value, and the path by which it was reached. */
typedef struct achar_site {
    achar_value *value;
    const achar_path *path;
    /* Reached through a dict's key, or through what a module keeps outside its state_dict. Such
     * sites come after all others. */
    bool aside;
    bool owned; /* it is, or lies in, a parameter or buffer under its state_dict name */
} achar_site;

typedef struct achar_visit achar_visit;

/* The visit descends into the value only if the visitor calls _pass, _enter or _into. */
typedef achar_status (*achar_visitor)(achar_visit *visit, const achar_site *site, void *context,
                                      achar_error *err);

/* Visits the root, and then depth first whatever the visitor enters. Atoms are skipped unless
 * `wants_atoms`. A pickle is tangled if its shared values have more paths than its size pays for.
 * Each value is then entered once, breadth first, and so under a shortest path.
 * Fails as the visitor does, or with ACHAR_E_LIMIT or ACHAR_E_MEMORY. */
achar_status achar_pickle_visit(const achar_pickle *pickle, bool wants_atoms, achar_visitor visitor,
                                void *context, achar_error *err);

/* Schedules the value's children, and returns true, unless it has been entered before. A container
 * or a module in which something was found is entered again under each acyclic path, so that a
 * shared tensor gets all its names, unless the pickle is tangled. */
bool achar_visit_pass(achar_visit *visit, const achar_site *site);

/* The same, and charges the limit for the visitor's own look-ups among the value's attributes. */
bool achar_visit_enter(achar_visit *visit, const achar_site *site);

/* Notes a find, so that the enclosing containers are entered under their other paths too. */
void achar_visit_found(achar_visit *visit);

/* Schedules `inner`, unless it is NULL, under the site's path plus the step `part` if given. */
void achar_visit_into(achar_visit *visit, const achar_site *site, achar_value *inner,
                      const char *part);

/* Replaces the contents of `name` with the path's steps, joined by dots and not escaped. The last
 * step is always whole. Those that would take it past `longest` bytes, by default 1,024, give way
 * to a tilde and their number, as in "~300.next.weight". */
void achar_visit_path_name(achar_visit *visit, const achar_path *path, achar_buffer *name);
void achar_visit_path_name_within(achar_visit *visit, const achar_path *path, size_t longest,
                                  achar_buffer *name);

/* Charges a visitor's own work on `size` bytes to the limit. Returns false once that is passed. */
bool achar_visit_spend(achar_visit *visit, size_t size);

/* achar_value_get, with the search counted towards the limit. */
achar_value *achar_visit_get(achar_visit *visit, achar_value *mapping, const char *key);

/* Whether it is a torch module of this class, which the legacy format gives in a persistent id. */
bool achar_value_is_module_of(const achar_value *value, const char *module, const char *name);

/* Returns the module inside a torch.compile wrapper, or NULL. */
achar_value *achar_value_compiled_module(const achar_value *value);

#endif
