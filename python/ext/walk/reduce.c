/* Implements the reduce protocol, for every object that has no opcode of its own. */
#include "emit.h"

/* The walk has no recursion limit, so this stops a reducer that makes new objects forever. */
#define MAX_OPEN_RECIPES 2100000

#define MOST_SECONDS_AFTER_FAILING 5

static PyObject *ask_reducers(walker *w, PyObject *reducers, PyObject *obj)
{
    PyObject *arguments[] = {obj, w->session};
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(reducers); i++) {
        PyObject *answer = PyObject_Vectorcall(PyTuple_GET_ITEM(reducers, i), arguments, 2, NULL);
        if (answer != Py_NotImplemented)
            return answer;
        Py_DECREF(answer);
    }
    Py_RETURN_NOTIMPLEMENTED;
}

static PyObject *ask_by_name(walker *w, PyObject *obj, PyObject *name)
{
    return PyObject_CallMethodObjArgs(w->session, w->state->name_by_name, obj, name, NULL);
}

static PyObject *ask_object(walker *w, PyObject *obj)
{
    if (PyType_Check(obj) || PyFunction_Check(obj))
        return ask_by_name(w, obj, Py_None);
    PyObject *protocol = PyLong_FromLong(w->protocol);
    PyObject *answer =
        protocol ? PyObject_CallMethodOneArg(obj, w->state->name___reduce_ex__, protocol) : NULL;
    Py_XDECREF(protocol);
    if (answer || !PyErr_ExceptionMatches(PyExc_Exception))
        return answer;
    PyObject *error = PyErr_GetRaisedException();
    answer = PyObject_CallMethodObjArgs(w->session, w->state->name_rescue, obj, error, NULL);
    Py_DECREF(error);
    return answer;
}

/* Turns the top frame into one that writes `answer`. Steals the reference. */
static outcome adopt_answer(walker *w, frame *f, PyObject *answer)
{
    const walk_state *state = w->state;
    if (answer && PyUnicode_Check(answer))
        Py_SETREF(answer, ask_by_name(w, f->obj, answer));
    if (answer && PyTuple_Check(answer) && !Py_IS_TYPE(answer, state->view_type))
        Py_SETREF(answer, recipe_from_values(state->recipe_type, PySequence_Fast_ITEMS(answer),
                                             PyTuple_GET_SIZE(answer), state->save_error));
    if (!(f->answer = answer))
        return FAILED;

    PyTypeObject *type = Py_TYPE(answer);
    if (!is_term(state, answer)) {
        PyErr_Format(state->save_error, "__reduce__ must return a string or a tuple, not %.100s",
                     type->tp_name);
        return FAILED;
    }
    /* A recipe that is referenced elsewhere may be visited again, and must build one object. */
    f->kind = type == state->recipe_type && Py_REFCNT(answer) == 1 ? FRAME_RECIPE : FRAME_ALIAS;
    return PUSHED;
}

/* Lets the session note the current exception, and give a stand-in for the top frame's object. */
static outcome go_on(walker *w, frame *f)
{
    if (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError))
        return FAILED;
    PyObject *error = PyErr_GetRaisedException();
    PyObject *path = current_path(w);
    PyObject *stand_in = path ? PyObject_CallMethodObjArgs(w->session, w->state->name_go_on, error,
                                                           path, f->obj, NULL)
                              : NULL;
    Py_XDECREF(path);
    if (stand_in == Py_None) {
        Py_DECREF(stand_in);
        PyErr_SetRaisedException(error);
        return FAILED;
    }
    Py_DECREF(error);
    Py_CLEAR(f->answer);
    if (!w->keeps_stand_ins && !w->has_failed) {
        w->give_up_at = time(NULL) + MOST_SECONDS_AFTER_FAILING;
        w->has_failed = true;
    }
    /* The object stays out of the memo, so the session hears of each place that holds it. */
    if (w->keeps_stand_ins && stand_in)
        Py_SETREF(f->obj, Py_NewRef(stand_in));
    return adopt_answer(w, f, stand_in);
}

/* Whether the instance's own attributes override how its class reduces it; -1 on failure. */
static int shadows_reduce(const walk_state *state, PyObject *dict)
{
    int found = PyDict_Contains(dict, state->name___reduce_ex__);
    return found ? found : PyDict_Contains(dict, state->name___getstate__);
}

outcome begin_object(walker *w, PyObject *obj, sharing met)
{
    frame *f = push_frame(w, FRAME_INSTANCE, obj, met);
    const class_info *info = f ? class_info_for(w, Py_TYPE(obj)) : NULL;
    if (!info)
        return FAILED;
    if (info->plain) {
        if (info->sets_own_state)
            f->observer = w->frames.count - 1;
        PyObject *dict = f->answer = PyObject_GenericGetDict(obj, NULL);
        int shadowed = dict ? shadows_reduce(w->state, dict) : -1;
        if (shadowed <= 0)
            return shadowed < 0 ? FAILED : PUSHED;
        Py_CLEAR(f->answer);
    }
    f->met = MET_OFTEN;
    f->in_code |=
        PyFunction_Check(obj) || PyType_Check(obj) || PyModule_Check(obj) || PyCode_Check(obj);
    if (before_python(w) < 0)
        return FAILED;
    PyObject *answer = ask_reducers(w, info->reducers, obj);
    if (answer == Py_NotImplemented)
        Py_SETREF(answer, ask_object(w, obj));
    return adopt_answer(w, f, answer) == FAILED ? go_on(w, f) : PUSHED;
}

static int finish_making(walker *w, frame *f, int opcode)
{
    return emit(w, opcode) < 0 ? -1 : memoize_made(w, f);
}

outcome advance_instance(walker *w, frame *f)
{
    outcome result;
    if (f->phase == PHASE_START) {
        f->phase = PHASE_MAKER;
        if ((result = visit_any(w, (PyObject *)Py_TYPE(f->obj), MET_OFTEN)) != DONE)
            return result;
    }
    if (f->phase == PHASE_MAKER) {
        f->phase = PHASE_STATE;
        int made_already =
            emit(w, ACHAR_OP_EMPTY_TUPLE) < 0 ? -1 : finish_making(w, f, ACHAR_OP_NEWOBJ);
        if (made_already)
            return made_already < 0 ? FAILED : DONE;
        bool is_empty = PyDict_GET_SIZE(f->answer) == 0;
        bool has_one_holder = sharing_of(f->answer, 1, MET_ONCE) == MET_ONCE;
        if (!has_one_holder && note_dict(w, f->obj, f->answer, is_empty ? NULL : f->answer, 1) < 0)
            return FAILED;
        if (is_empty)
            return DONE;
        bool private = has_one_holder && PyDict_CheckExact(f->answer) && !w->persistent_id;
        result = private ? begin_dict(w, f->answer, MET_ONCE, w->for_digest)
                         : visit_any(w, f->answer, MET_OFTEN);
        if (result != DONE)
            return result;
    }
    return emit(w, ACHAR_OP_BUILD);
}

outcome begin_recipe(walker *w, PyObject *recipe, sharing met)
{
    frame *f = push_frame(w, FRAME_RECIPE, recipe, met);
    if (!f)
        return FAILED;
    f->answer = Py_NewRef(recipe);
    return PUSHED;
}

/* Returns the opcode for a recipe's call, or -1. copyreg's two helpers have their own opcodes. */
static int making_opcode(walker *w, const recipe_term *recipe)
{
    if (!PyFunction_Check(recipe->make))
        return ACHAR_OP_REDUCE;
    PyObject *name = ((PyFunctionObject *)recipe->make)->func_name, *args = recipe->args;
    Py_ssize_t count = PyTuple_GET_SIZE(args);
    if (PyUnicode_CompareWithASCIIString(name, "__newobj__") == 0) {
        if (count >= 1)
            return ACHAR_OP_NEWOBJ;
        PyErr_SetString(w->state->save_error, "__newobj__ needs a class as its first argument");
        return -1;
    }
    if (PyUnicode_CompareWithASCIIString(name, "__newobj_ex__") != 0)
        return ACHAR_OP_REDUCE;
    if (count == 3 && PyTuple_Check(PyTuple_GET_ITEM(args, 1)) &&
        PyDict_Check(PyTuple_GET_ITEM(args, 2)))
        return w->protocol >= 4 ? ACHAR_OP_NEWOBJ_EX : ACHAR_OP_REDUCE;
    PyErr_SetString(w->state->save_error, "__newobj_ex__ needs a class, a tuple and a dict");
    return -1;
}

static outcome visit_part(walker *w, PyObject *part)
{
    return visit_any(w, part, sharing_of(part, 0, MET_WITH_HOLDER));
}

static outcome visit_maker(walker *w, frame *f, const recipe_term *recipe)
{
    if (++w->open_recipes > MAX_OPEN_RECIPES) {
        PyErr_Format(PyExc_RecursionError, "reducers nest more than %d deep", MAX_OPEN_RECIPES);
        return FAILED;
    }
    f->observer = w->frames.count - 1;
    int opcode = making_opcode(w, recipe);
    if (opcode < 0)
        return FAILED;
    f->made_by = (uint8_t)opcode;
    if (opcode == ACHAR_OP_REDUCE)
        return visit_part(w, recipe->make);
    PyObject *class = PyTuple_GET_ITEM(recipe->args, 0);
    if (!PyType_Check(class) && !is_term(w->state, class)) {
        PyErr_Format(w->state->save_error, "__newobj__ needs a class, not %.100s",
                     Py_TYPE(class)->tp_name);
        return FAILED;
    }
    return visit_any(w, class, MET_OFTEN);
}

static outcome visit_arguments(walker *w, const frame *f, const recipe_term *recipe)
{
    if (f->made_by == ACHAR_OP_NEWOBJ_EX)
        return visit_part(w, PyTuple_GET_ITEM(recipe->args, 1));
    if (f->made_by == ACHAR_OP_REDUCE && PyTuple_CheckExact(recipe->args))
        return visit_part(w, recipe->args);
    PyObject *args = PyTuple_GetSlice(recipe->args, f->made_by == ACHAR_OP_NEWOBJ, PY_SSIZE_T_MAX);
    outcome result = args ? begin_tuple(w, args, MET_WITH_HOLDER) : FAILED;
    Py_XDECREF(args);
    return result;
}

/* Other recipes may give an object that the loading process has already, whose dict is its own. */
static int note_dict_if_new(walker *w, const frame *f, const recipe_term *recipe)
{
    bool is_new = f->made_by != ACHAR_OP_REDUCE;
    if (!Py_TYPE(f->obj)->tp_dictoffset || w->for_digest ||
        !(is_new || (recipe->state && PyDict_CheckExact(recipe->state) && !recipe->setter)))
        return 0;
    PyObject *dict = PyObject_GenericGetDict(f->obj, NULL);
    if (!dict)
        return -1;
    bool is_state = dict == recipe->state;
    int status = is_new || is_state ? note_dict(w, f->obj, dict, recipe->state, 1 + is_state) : 0;
    Py_DECREF(dict);
    return status;
}

static outcome finish_recipe(walker *w)
{
    w->open_recipes--;
    return DONE;
}

/* Each case resumes after the child that its phase visited has been written. */
outcome advance_recipe(walker *w, frame *f)
{
    const recipe_term *recipe = (const recipe_term *)f->answer;
    outcome result;
    switch ((frame_phase)f->phase) {
    case PHASE_START:
        f->phase = PHASE_MAKER;
        if ((result = visit_maker(w, f, recipe)) != DONE)
            return result;
        /* fall through */
    case PHASE_MAKER:
        f->phase = PHASE_ARGUMENTS;
        if ((result = visit_arguments(w, f, recipe)) != DONE)
            return result;
        /* fall through */
    case PHASE_ARGUMENTS:
        f->phase = PHASE_KEYWORDS;
        if (f->made_by == ACHAR_OP_NEWOBJ_EX &&
            (result = visit_part(w, PyTuple_GET_ITEM(recipe->args, 2))) != DONE)
            return result;
        /* fall through */
    case PHASE_KEYWORDS: {
        int made_already = finish_making(w, f, f->made_by);
        if (made_already)
            return made_already < 0 ? FAILED : finish_recipe(w);
        if (note_dict_if_new(w, f, recipe) < 0)
            return FAILED;
        f->phase = PHASE_ITEMS;
    }
        /* fall through */
    case PHASE_ITEMS:
        if (recipe->items && (result = advance_items(w, f, recipe->items)) != DONE)
            return result;
        f->phase = PHASE_PAIRS;
        f->begun = 0;
        /* fall through */
    case PHASE_PAIRS:
        if (recipe->pairs && (result = advance_pairs(w, f, recipe->pairs)) != DONE)
            return result;
        if (!recipe->state)
            return finish_recipe(w);
        f->phase = PHASE_SETTER;
        if (recipe->setter && (result = visit_part(w, recipe->setter)) != DONE)
            return result;
        /* fall through */
    case PHASE_SETTER:
        f->phase = PHASE_STATE;
        if (recipe->setter && emit_get(w, f->slot) < 0)
            return FAILED;
        if ((result = visit_part(w, recipe->state)) != DONE)
            return result;
        /* fall through */
    case PHASE_STATE:
        break;
    }
    if (recipe->setter && w->for_digest)
        return emit_mark(w, MARK_SET_STATE) < 0 ? FAILED : finish_recipe(w);
    bool failed = recipe->setter ? emit_call_of_two(w) < 0 || emit(w, ACHAR_OP_POP) < 0
                                 : emit(w, ACHAR_OP_BUILD) < 0;
    return failed ? FAILED : finish_recipe(w);
}
