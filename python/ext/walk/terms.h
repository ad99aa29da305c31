/* Defines the terms that reducers return: Global, Recipe and Named. walk.pyi documents them. */
#ifndef ACHAR_WALK_TERMS_H
#define ACHAR_WALK_TERMS_H

#include "state.h"

/* How a reference affects the names of the tensors that it leads to. */
typedef enum {
    ROLE_PLAIN,
    ROLE_OWNED,    /* part of a state_dict name */
    ROLE_WRAPPED,  /* the same, but adds no step to the name */
    ROLE_PART,     /* a piece of a tensor */
    ROLE_CAPTURED, /* from a function to its globals or its closure */
} reference_role;

typedef struct {
    PyObject_HEAD
    PyObject *module, *qualname;
} global_term;

typedef struct {
    PyObject_HEAD
    PyObject *make, *args;
    PyObject *state, *items, *pairs, *setter; /* each may be NULL */
} recipe_term;

typedef struct {
    PyObject_HEAD
    PyObject *label; /* or NULL */
    PyObject *value;
    reference_role role;
} named_term;

static inline bool is_term(const walk_state *state, PyObject *obj)
{
    PyTypeObject *type = Py_TYPE(obj);
    return type == state->global_type || type == state->recipe_type || type == state->named_type ||
           type == state->view_type;
}

extern PyType_Spec global_spec, recipe_spec, named_spec;

/* Makes a recipe from the two to six values of __reduce__. Raises `error` if they are invalid. */
PyObject *recipe_from_values(PyTypeObject *type, PyObject *const *values, Py_ssize_t count,
                             PyObject *error);

#endif
