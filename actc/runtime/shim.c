/* The call shim: checks a call against a plan, allocates the results and runs the kernel.

   It declares the little that it uses of CPython's stable ABI and of NumPy's, so that compiling it
   needs neither one's headers. shim.py builds the plans. */
#include "actc_abi.h"

typedef struct { intptr_t references; void *type; } Object;
typedef struct { Object head; char *data; int rank; intptr_t *shape, *strides; Object *base, *dtype; int flags; } Array;
typedef struct { const char *name; void *function; int flags; const char *documentation; } Method;

extern Object _Py_NotImplementedStruct, _Py_NoneStruct, PyFloat_Type, PyLong_Type, PyDict_Type, PyList_Type;
Object *PyTuple_GetItem(Object *, intptr_t), *PyList_GetItem(Object *, intptr_t), *PyTuple_New(intptr_t);
Object *PyDict_GetItem(Object *, Object *), *PyObject_GetAttr(Object *, Object *), *PyErr_NoMemory(void);
Object *PyObject_CallFunctionObjArgs(Object *, ...), *PyObject_CallFunction(Object *, const char *, ...);
Object *PyCFunction_NewEx(Method *, Object *, Object *), *PyCapsule_New(void *, const char *, void *);
Object *PyCFunction_GetSelf(Object *), *PyBytes_FromStringAndSize(const char *, intptr_t);
intptr_t PyTuple_Size(Object *), PyList_Size(Object *), PyDict_Size(Object *), PyBytes_Size(Object *);
int PyDict_Next(Object *, intptr_t *, Object **, Object **);
int PyTuple_SetItem(Object *, intptr_t, Object *), PyObject_IsTrue(Object *);
long long PyLong_AsLongLong(Object *), PyLong_AsLongLongAndOverflow(Object *, int *);
double PyFloat_AsDouble(Object *);
char *PyBytes_AsString(Object *);
void Py_IncRef(Object *), Py_DecRef(Object *), PyErr_Clear(void);
void *PyCapsule_GetPointer(Object *, const char *);

static void *array_type, *frozen_type;
static Object *(*new_array)(void *, Object *, int, const int64_t *, const int64_t *, void *, int, void *);
static Object *(*convert)(Object *, Object *, int, int, int, void *);
static Object *(*set_handler)(Object *);
static unsigned char (*are_equivalent)(Object *, Object *);
static Object *handler, *missing;

enum { NUMBERS, OBJECTS, CAPTURED, GUARDS, FINISH, FAIL };
enum { ARRAY, FLOAT, INTEGER, SAME, STRIDED, ARGUMENT, PINNED };
enum { ITEM, ATTRIBUTE, PREDICATE };
enum { CONTIGUOUS = 1, FORCE_CAST = 0x10, WRITABLE = 0x400, FAST_CALL = 0x80, LONG_CALL_BYTES = 1 << 15, SMALL_WORKSPACE = 8192 };
struct header { int64_t entry, workspace_size, arguments, captured, kept, outputs, single, sizes, written, counts, limits, polls, walks; };

static int guards_hold(Object *guards) {
    for (intptr_t at = PyTuple_Size(guards); at--;) {
        Object *guard = PyTuple_GetItem(guards, at), *owner = PyList_GetItem(guard, 1), *key = PyList_GetItem(guard, 2);
        const long long kind = PyLong_AsLongLong(PyList_GetItem(guard, 0));
        Object *found = kind == ITEM ? PyDict_GetItem(owner, key)
            : kind == ATTRIBUTE ? PyObject_GetAttr(owner, key) : PyObject_CallFunctionObjArgs(owner, key, NULL);
        if (kind != ITEM) found ? Py_DecRef(found) : PyErr_Clear();
        if ((found ? found : missing) != PyList_GetItem(guard, 3)) return 0;
    }
    return 1;
}

/* An unpickled array has a type object of its own. */
static int has_type(const Array *array, Object *dtype) { return array->dtype == dtype || are_equivalent(array->dtype, dtype); }

static Object *allocate(Object *dtype, int rank, const int64_t *shape, const int64_t *strides, int64_t bytes) {
    Object *usual = bytes >= LARGE ? set_handler(handler) : NULL;
    Py_IncRef(dtype);
    Object *array = new_array(array_type, dtype, rank, shape, strides, NULL, 0, NULL);
    if (usual) Py_DecRef(set_handler(usual)), Py_DecRef(usual);
    return array;
}

struct span { const char *begin, *end; };

static struct span span_of(const Array *array, int64_t bytes) {
    if (!bytes || array->flags & CONTIGUOUS) return (struct span){array->data, array->data + bytes};
    int64_t count = 1, before = 0, after = 0;
    for (int axis = 0; axis < array->rank; axis++) {
        const int64_t reach = (array->shape[axis] - 1) * array->strides[axis];
        count *= array->shape[axis], *(reach < 0 ? &before : &after) += reach;
    }
    return (struct span){array->data + before, array->data + after + bytes / count};
}

static int is_same_view(const Array *a, const Array *b) {
    int is_same = a->data == b->data && a->rank == b->rank;
    for (int axis = 0; is_same && axis < a->rank; axis++)
        is_same = a->shape[axis] == b->shape[axis] && a->strides[axis] == b->strides[axis];
    return is_same;
}

/* It lies apart from the other inputs, except that it may be the same view as one of the first `alike`. */
static int can_be_written(int64_t written, const Array *const *inputs, const int64_t *bytes, int64_t count, int64_t alike) {
    const struct span own = span_of(inputs[written], bytes[written]);
    for (int64_t at = 0; bytes[written] && at < count; at++) {
        if (at == written || !inputs[at] || !bytes[at]) continue;
        if (at < alike && bytes[at] == bytes[written] && is_same_view(inputs[at], inputs[written])) continue;
        const struct span other = span_of(inputs[at], bytes[at]);
        if (other.begin < own.end && own.begin < other.end) return 0;
    }
    return inputs[written]->flags & WRITABLE;
}

/* `next` has each count's place among the arguments and the sizes, and then the linear claims on them. */
static int take_counts(const struct header *header, const int64_t *next, Object *const *arguments, int64_t *sizes) {
    int64_t counts[header->counts];
    for (int64_t at = 0; at < header->counts; at++, next += 2) {
        int overflow;
        sizes[next[1]] = counts[at] = PyLong_AsLongLongAndOverflow(arguments[next[0]], &overflow);
        if (counts[at] != (int32_t)counts[at] || counts[at] < 0) return 0;
    }
    for (int64_t claim = 0; claim < header->limits; claim++) {
        int64_t slack = *next++;
        for (int64_t at = 0; at < header->counts; at++) slack += *next++ * counts[at];
        if (slack < 0) return 0;
    }
    return 1;
}

static Object *launch(Object *plan, Object *const *arguments, intptr_t given) {
    const struct header *header = (const struct header *)PyBytes_AsString(PyTuple_GetItem(plan, NUMBERS));
    const int64_t *sizes = (const int64_t *)(header + 1), *written = sizes + header->sizes;
    const int64_t *counts = written + header->written;
    const int64_t *next = counts + 2 * header->counts + header->limits * (1 + header->counts);
    Object *objects = PyTuple_GetItem(plan, OBJECTS);
    const int64_t inputs = header->arguments + header->captured;
    union { double real; int64_t whole; } scalars[inputs + 1];
    void *arrays[inputs + header->kept + header->outputs + 1];
    const Array *passed[inputs + 1];
    int64_t count = 0, bytes = 0, lengths[inputs + 1], own_sizes[header->sizes + 1];
    if (given != header->arguments) goto mismatch;
    for (int64_t at = 0; at < inputs; at++) {
        Object *object = at < given ? arguments[at] : PyTuple_GetItem(PyTuple_GetItem(plan, CAPTURED), at - given);
        const int64_t *pin = *next == PINNED ? next + 1 : NULL; /* A count of bytes, and two words that hold them. */
        if (pin) next += 4;
        const int64_t kind = *next++;
        int overflow = 0;
        passed[at] = NULL;
        if (kind == ARRAY || kind == STRIDED) { /* It need not be aligned, since no load of a kernel assumes that. */
            const Array *array = (const Array *)object;
            if (object->type != array_type || !has_type(array, PyTuple_GetItem(objects, at)) || array->rank != next[1]
                || (kind == ARRAY && !(array->flags & CONTIGUOUS))) goto mismatch;
            for (int axis = 0; axis < array->rank; axis++)
                if (array->shape[axis] != next[2 + axis]) goto mismatch;
            for (int axis = 0; kind == STRIDED && axis < array->rank; axis++)
                if (array->strides[axis] != next[2 + array->rank + axis]) goto mismatch;
            arrays[count++] = array->data, passed[at] = array, lengths[at] = next[0];
            bytes += next[0], next += 2 + next[1] * (kind == STRIDED ? 2 : 1);
        } else if (kind == SAME) {
            if (object != PyTuple_GetItem(objects, at)) goto mismatch;
        } else {
            const int is_numpy_float = kind == FLOAT && object->type == PyTuple_GetItem(objects, at);
            if (object->type != (kind == FLOAT ? &PyFloat_Type : &PyLong_Type) && !is_numpy_float) goto mismatch;
            if (kind == FLOAT) scalars[at].real = PyFloat_AsDouble(object);
            else scalars[at].whole = PyLong_AsLongLongAndOverflow(object, &overflow);
            if (overflow) goto mismatch;
            arrays[count++] = scalars + at;
        }
        if (pin && memcmp(arrays[count - 1], pin + 1, (size_t)pin[0])) goto mismatch;
    }
    for (int64_t at = 0; at < header->kept; at++, next++) {
        Object *found = PyTuple_GetItem(objects, inputs + at), *owner = *next < 0 ? NULL : ((Array *)arguments[*next])->base;
        const int is_frozen = owner && owner->type == frozen_type, must_be = found != &_Py_NoneStruct;
        if (*next >= 0 && (is_frozen != must_be || (is_frozen && !(found = PyDict_GetItem(owner, found))))) goto mismatch;
        if (must_be) arrays[count++] = ((Array *)found)->data;
    }
    for (int64_t at = 0; at < header->written; at++)
        if (!can_be_written(written[at], passed, lengths, inputs, header->walks ? given : 0)) goto mismatch;
    if (header->counts) {
        sizes = memcpy(own_sizes, sizes, (size_t)header->sizes * sizeof *sizes);
        if (!take_counts(header, counts, arguments, own_sizes)) goto mismatch;
    }
    if (!guards_hold(PyTuple_GetItem(plan, GUARDS))) goto mismatch;

    Object *result = header->single ? NULL : PyTuple_New(header->outputs);
    if (!header->single && !result) return NULL;
    for (int64_t at = 0; at < header->outputs; at++) {
        const int64_t kind = *next++, rank = next[1], *shape = next + 2, *strides = kind == STRIDED ? shape + rank : NULL;
        const int is_argument = kind == ARGUMENT;
        Object *dtype = PyTuple_GetItem(objects, inputs + header->kept + at);
        Object *array = is_argument ? arguments[next[0]] : allocate(dtype, (int)rank, shape, strides, next[0]);
        bytes += is_argument ? 0 : next[0], next = (strides ? strides : shape) + rank;
        if (!array) return Py_DecRef(result), NULL;
        if (is_argument) Py_IncRef(array);
        else arrays[count++] = ((Array *)array)->data;
        if (header->single) result = array;
        else PyTuple_SetItem(result, at, array);
    }
    const struct actc_threads threads = threads_for_call();
    const size_t needed = ((actc_workspace_entry *)header->workspace_size)(sizes, threads.workers);
    char small[SMALL_WORKSPACE];
    void *workspace = needed <= sizeof small ? small : take(NULL, needed);
    if (!workspace) return Py_DecRef(result), PyErr_NoMemory();
    /* A kernel with loops may work long on little data. It then releases the GIL when it first polls. */
    struct call call = {bytes + (int64_t)needed >= LONG_CALL_BYTES ? PyEval_SaveThread() : NULL, 0, 0};
    if (header->polls) own_call = &call;
    const actc_status status = ((actc_entry *)header->entry)(arrays, sizes, workspace, threads.workers > 1 ? &threads : NULL);
    if (header->polls) own_call = NULL;
    if (call.state) PyEval_RestoreThread(call.state);
    if (workspace != small) give_back(NULL, workspace, needed);
    if (call.has_raised) return Py_DecRef(result), NULL;

    Object *finish = PyTuple_GetItem(plan, FINISH);
    if (!status && finish == missing) return result;
    Object *finished = !status ? PyObject_CallFunctionObjArgs(finish, result, NULL)
        : PyObject_CallFunction(PyTuple_GetItem(plan, FAIL), "LN", (long long)status,
                                PyBytes_FromStringAndSize((const char *)sizes, header->sizes * 8));
    Py_DecRef(result);
    return finished;
mismatch:
    Py_IncRef(&_Py_NotImplementedStruct);
    return &_Py_NotImplementedStruct;
}

Object *actc_bind(Object *plan) {
    static Method method = {"launch", (void *)launch, FAST_CALL, NULL};
    return PyCFunction_NewEx(&method, plan, NULL);
}

/* Takes a reference to each leaf of a tree that has this structure, as frontend/tracing/trees.py has it. */
static int unpack(Object *structure, Object *tree, Object **leaves, intptr_t *count) {
    if (structure == &_Py_NoneStruct) return Py_IncRef(leaves[(*count)++] = tree), 1;
    if (tree->type != PyTuple_GetItem(structure, 0)) return 0;
    if (tree == &_Py_NoneStruct) return 1;
    Object *keys = PyTuple_GetItem(structure, 1), *children = PyTuple_GetItem(structure, 2), *key, *child;
    const int is_dict = tree->type == &PyDict_Type, is_list = tree->type == &PyList_Type;
    const intptr_t size = PyTuple_Size(children);
    if (keys != &_Py_NoneStruct && !is_dict) return 0;
    if ((is_dict ? PyDict_Size(tree) : is_list ? PyList_Size(tree) : PyTuple_Size(tree)) != size) return PyErr_Clear(), 0;
    for (intptr_t at = 0, position = 0; at < size; at++) {
        if (!is_dict) child = is_list ? PyList_GetItem(tree, at) : PyTuple_GetItem(tree, at);
        else if (!PyDict_Next(tree, &position, &key, &child) || key != PyTuple_GetItem(keys, at)) return 0;
        if (!unpack(PyTuple_GetItem(children, at), child, leaves, count)) return 0;
    }
    return 1;
}

/* Puts a row-major array in a leaf's place, as a `Conversion` of shim.py says. */
static int apply_conversion(Object *conversion, Object **leaves) {
    Object **leaf = leaves + PyLong_AsLongLong(PyTuple_GetItem(conversion, 0));
    Object *dtype = PyTuple_GetItem(conversion, 2), *layout = PyTuple_GetItem(conversion, 3);
    if ((*leaf)->type != PyTuple_GetItem(conversion, 1)) return 0;
    if (layout != &_Py_NoneStruct) {
        const Array *array = (const Array *)*leaf;
        const int64_t *wanted = (const int64_t *)PyBytes_AsString(layout);
        if (!has_type(array, dtype) || array->rank * 16 != PyBytes_Size(layout)) return 0;
        for (int axis = 0; axis < array->rank; axis++)
            if (array->shape[axis] != wanted[axis] || array->strides[axis] != wanted[array->rank + axis]) return 0;
    }
    Py_IncRef(dtype);
    Object *array = convert(*leaf, dtype, 0, 0, CONTIGUOUS | FORCE_CAST, NULL);
    if (!array) return PyErr_Clear(), 0;
    Py_DecRef(*leaf);
    return *leaf = array, 1;
}

/* `form` is a `Form` of shim.py. */
static Object *launch_form(Object *form, Object *positional, Object *keywords) {
    Object *conversions = PyTuple_GetItem(form, 2), *plan = PyCFunction_GetSelf(PyTuple_GetItem(form, 3));
    Object *leaves[((const struct header *)PyBytes_AsString(PyTuple_GetItem(plan, NUMBERS)))->arguments + 1];
    intptr_t count = 0;
    int fits = unpack(PyTuple_GetItem(form, 0), positional, leaves, &count) && unpack(PyTuple_GetItem(form, 1), keywords, leaves, &count);
    for (intptr_t at = PyTuple_Size(conversions); fits && at--;) fits = apply_conversion(PyTuple_GetItem(conversions, at), leaves);
    Object *result = launch(plan, leaves, fits ? count : -1);
    while (count) Py_DecRef(leaves[--count]);
    return result;
}

static Object *launch_any(Object *forms, Object *const *call, intptr_t two) {
    Object *result;
    const intptr_t count = PyTuple_Size(forms);
    for (intptr_t at = 0; (result = launch_form(PyTuple_GetItem(forms, at), call[0], call[1])) == &_Py_NotImplementedStruct;) {
        if (++at == count) break;
        Py_DecRef(result);
    }
    return (void)two, result;
}

Object *actc_any_of(Object *forms) {
    static Method method = {"launch", (void *)launch_any, FAST_CALL, NULL};
    return PyCFunction_NewEx(&method, forms, NULL);
}

Object *actc_empty(Object *dtype, int rank, const int64_t *shape, int64_t bytes) {
    return allocate(dtype, rank, shape, NULL, bytes);
}

void actc_start(Object *numpy_api, Object *sentinel, void *owner_type, const void *thread_settings) {
    void **table = PyCapsule_GetPointer(numpy_api, NULL);
    array_type = table[2];
    *(void **)&convert = table[69];
    *(void **)&new_array = table[94];
    *(void **)&are_equivalent = table[182];
    *(void **)&set_handler = table[304];
    handler = PyCapsule_New(&memory_handler, "mem_handler", NULL);
    missing = sentinel, frozen_type = owner_type, settings = thread_settings;
}

void actc_after_fork(void) { forget_workers(); }

actc_threads_entry actc_current_threads;
void actc_current_threads(struct actc_threads *threads) { *threads = (struct actc_threads){share, settings->count, 0}; }
