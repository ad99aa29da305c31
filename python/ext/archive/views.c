#include "views.h"

#include "common/device.h"
#include "common/view_fields.h"
#include "entry.h"
#include "formats/achar/plan_sharing.h"
#include "tensor/coverage.h"

typedef struct device {
    const char *name;
    device_memory memory;
    struct device *next;
} device;

/* Caches the last dtype parsed, since consecutive views mostly have the same one. */
typedef struct latest_dtype {
    PyObject *text_object;
    const achar_dtype *dtype;
} latest_dtype;

static void *checked(void *allocation)
{
    return allocation ? allocation : PyErr_NoMemory();
}

static const achar_dtype *dtype_from_python(tensor_list *list, PyObject *text_object)
{
    Py_ssize_t length;
    const char *text = PyUnicode_AsUTF8AndSize(text_object, &length);
    if (!text)
        return NULL;
    const achar_dtype *dtype = achar_dtype_named(text, (size_t)length);
    if (dtype)
        return dtype;
    achar_error err;
    achar_status status =
        achar_dtype_from_descr(&dtype, &list->arena, text, (size_t)length, NULL, &err);
    return call_finish(status, &err, text_object, WRITING) < 0 ? NULL : dtype;
}

static int read_dimensions(tensor_list *list, achar_view *view, PyObject *const *fields)
{
    uint64_t sizes[ACHAR_MAX_DIMS];
    int64_t steps[ACHAR_MAX_DIMS];
    achar_view parsed = *view;
    if (dimensions_from_python(&parsed, fields[VIEW_SHAPE], fields[VIEW_STRIDES], sizes, steps) < 0)
        return -1;
    view->ndim = parsed.ndim;
    view->shape = checked(achar_arena_copy(&list->arena, sizes, view->ndim * sizeof *sizes));
    view->strides = checked(achar_arena_copy(&list->arena, steps, view->ndim * sizeof *steps));
    return view->shape && view->strides ? 0 : -1;
}

static device *device_named(tensor_list *list, PyObject *name, const char *text, PyObject *readers)
{
    for (device *known = list->devices; known; known = known->next)
        if (strcmp(known->name, text) == 0)
            return known;
    device *added = checked(achar_arena_array(&list->arena, 1, sizeof *added));
    const char *copy = checked(achar_arena_text(&list->arena, text, strlen(text)));
    if (!added || !copy)
        return NULL;
    PyObject *read = readers ? PyObject_GetItem(readers, name) : Py_NewRef(Py_None);
    if (!read)
        return NULL;
    *added = (device){.name = copy, .next = list->devices};
    device_memory_init(&added->memory, read);
    list->devices = added;
    return added;
}

static int read_view(tensor_list *list, achar_tensor *tensor, PyObject *view, PyObject *readers,
                     latest_dtype *latest)
{
    if (!PyTuple_Check(view) || PyTuple_GET_SIZE(view) != VIEW_FIELDS) {
        PyErr_Format(PyExc_TypeError, "expected a View, not %s", Py_TYPE(view)->tp_name);
        return -1;
    }
    PyObject *const *fields = &PyTuple_GET_ITEM(view, 0);
    if (fields[VIEW_DTYPE] != latest->text_object)
        *latest = (latest_dtype){fields[VIEW_DTYPE], dtype_from_python(list, fields[VIEW_DTYPE])};
    tensor->view.dtype = latest->dtype;
    if (!latest->dtype || read_dimensions(list, &tensor->view, fields) < 0)
        return -1;
    const char *kind = PyUnicode_AsUTF8(fields[VIEW_KIND]);
    const char *where = kind ? PyUnicode_AsUTF8(fields[VIEW_DEVICE]) : NULL;
    if (!where)
        return -1;
    tensor->address = PyLong_AsUnsignedLongLong(fields[VIEW_ADDRESS]);
    if (PyErr_Occurred())
        return -1;

    achar_traits *traits = &tensor->traits;
    traits->kind = strcmp(kind, "torch") == 0 ? ACHAR_KIND_TORCH : ACHAR_KIND_NUMPY;
    traits->conj = tensor->view.conj = fields[VIEW_CONJUGATE] == Py_True;
    traits->neg = tensor->view.neg = fields[VIEW_NEGATIVE] == Py_True;
    traits->readonly = fields[VIEW_READ_ONLY] == Py_True;
    if (strcmp(where, "cpu") != 0) {
        device *accelerator = device_named(list, fields[VIEW_DEVICE], where, readers);
        if (!accelerator)
            return -1;
        traits->device = accelerator->name;
        tensor->source = &accelerator->memory.source;
    }
    list->nbytes += achar_view_nbytes(&tensor->view);
    return 0;
}

/* Lone surrogates are kept, for the writer to escape. */
static int read_name(tensor_list *list, achar_bytes *name, PyObject *text)
{
    PyObject *encoded = NULL;
    if (PyUnicode_Check(text) && PyUnicode_IS_ASCII(text)) {
        *name = (achar_bytes){PyUnicode_DATA(text), (size_t)PyUnicode_GET_LENGTH(text)};
    } else {
        encoded = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
        if (!encoded)
            return -1;
        *name = (achar_bytes){PyBytes_AS_STRING(encoded), (size_t)PyBytes_GET_SIZE(encoded)};
    }
    name->data = checked(achar_arena_text(&list->arena, name->data, name->size));
    Py_XDECREF(encoded);
    return name->data ? 0 : -1;
}

static int read_names(tensor_list *list, achar_tensor *tensor, PyObject *naming)
{
    PyObject *texts;
    if (!PyArg_Parse(naming, "(O!i)", &PyTuple_Type, &texts, &tensor->rank))
        return -1;
    tensor->name_count = (size_t)PyTuple_GET_SIZE(texts);
    achar_bytes *names =
        checked(achar_arena_array(&list->arena, tensor->name_count, sizeof *names));
    tensor->names = names;
    for (size_t i = 0; names && i < tensor->name_count; i++)
        if (read_name(list, &names[i], PyTuple_GET_ITEM(texts, (Py_ssize_t)i)) < 0)
            return -1;
    return names ? 0 : -1;
}

int tensor_list_fill(tensor_list *list, PyObject *views, PyObject *names, PyObject *readers)
{
    list->views = PySequence_Tuple(views);
    if (!list->views)
        return -1;
    list->count = (size_t)PyTuple_GET_SIZE(list->views);
    list->tensors = checked(achar_arena_array(&list->arena, list->count, sizeof *list->tensors));
    int outcome = list->tensors ? 0 : -1;
    latest_dtype latest = {0};
    for (size_t i = 0; outcome == 0 && i < list->count; i++) {
        PyObject *view = PyTuple_GET_ITEM(list->views, (Py_ssize_t)i);
        PyObject *naming = names ? PySequence_GetItem(names, (Py_ssize_t)i) : NULL;
        if ((names && (!naming || read_names(list, &list->tensors[i], naming) < 0)) ||
            read_view(list, &list->tensors[i], view, readers, &latest) < 0)
            outcome = -1;
        Py_XDECREF(naming);
    }
    return outcome;
}

int tensor_list_finish(tensor_list *list, achar_status status, const achar_error *err,
                       PyObject *label)
{
    for (device *each = list->devices; each; each = each->next) {
        if (each->memory.failure && !PyErr_Occurred())
            PyErr_SetRaisedException(Py_NewRef(each->memory.failure));
        Py_CLEAR(each->memory.failure);
    }
    return call_finish(status, err, label, WRITING);
}

void tensor_list_release(tensor_list *list)
{
    for (device *each = list->devices; each; each = each->next)
        Py_CLEAR(each->memory.read);
    Py_CLEAR(list->views);
}

void tensor_list_free(tensor_list *list)
{
    tensor_list_release(list);
    achar_arena_free(&list->arena);
    *list = (tensor_list){0};
}

PyObject *group_views(PyObject *Py_UNUSED(module), PyObject *views)
{
    tensor_list list = {0};
    PyObject *result = NULL;
    if (tensor_list_fill(&list, views, NULL, NULL) < 0)
        goto done;
    achar_share *shares = checked(achar_arena_array(&list.arena, list.count, sizeof *shares));
    achar_group *groups = checked(achar_arena_array(&list.arena, list.count, sizeof *groups));
    achar_error err;
    if (shares && groups &&
        call_finish(achar_plan_sharing(list.tensors, list.count, shares, groups, &list.arena, &err),
                    &err, NULL, WRITING) == 0)
        result = PyList_New((Py_ssize_t)list.count);
    for (size_t i = 0; result && i < list.count; i++) {
        PyObject *share =
            Py_BuildValue("nO", (Py_ssize_t)shares[i].group, shares[i].dense ? Py_True : Py_False);
        if (!share || PyList_SetItem(result, (Py_ssize_t)i, share) < 0)
            Py_CLEAR(result);
    }
done:
    tensor_list_free(&list);
    return result;
}

PyObject *covered_bytes(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *views, *result = NULL;
    unsigned long long low;
    Py_ssize_t size;
    tensor_list list = {0};
    if (!PyArg_ParseTuple(args, "OKn:covered_bytes", &views, &low, &size) ||
        tensor_list_fill(&list, views, NULL, NULL) < 0)
        goto done;
    const achar_tensor **tensors =
        achar_arena_array(&list.arena, list.count, sizeof(achar_tensor *));
    for (size_t i = 0; tensors && i < list.count; i++)
        tensors[i] = &list.tensors[i];
    const achar_source *source = NULL;
    if (!tensors ||
        !achar_zero_uncovered(&source, tensors, list.count, low, low + (uint64_t)size, &list.arena))
        PyErr_NoMemory();
    else if (!source)
        result = Py_NewRef(Py_None);
    else if ((result = PyByteArray_FromStringAndSize(NULL, size))) /* reading memory cannot fail */
        (void)source->read(source->context, low, PyByteArray_AS_STRING(result), (size_t)size, NULL);
done:
    tensor_list_free(&list);
    return result;
}
