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
Object *PyCFunction_GetSelf(Object *);
intptr_t PyTuple_Size(Object *), PyList_Size(Object *), PyDict_Size(Object *);
int PyDict_Next(Object *, intptr_t *, Object **, Object **);
int PyTuple_SetItem(Object *, intptr_t, Object *), PyObject_IsTrue(Object *);
long long PyLong_AsLongLong(Object *), PyLong_AsLongLongAndOverflow(Object *, int *);
double PyFloat_AsDouble(Object *);
char *PyBytes_AsString(Object *);
void Py_IncRef(Object *), Py_DecRef(Object *), PyErr_Clear(void), PyEval_RestoreThread(void *);
void *PyEval_SaveThread(void), *PyCapsule_GetPointer(Object *, const char *);

static void *array_type, *frozen_type;
static Object *(*new_array)(void *, Object *, int, const int64_t *, void *, void *, int, void *);
static Object *(*set_handler)(Object *);
static Object *handler, *missing;

enum { NUMBERS, OBJECTS, CAPTURED, GUARDS, FINISH, FAIL };
enum { ARRAY, FLOAT, INTEGER, SAME, STRIDED };
enum { ITEM, ATTRIBUTE, PREDICATE };
enum { CONTIGUOUS = 1, FAST_CALL = 0x80, LONG_CALL_BYTES = 1 << 15, SMALL_WORKSPACE = 8192 };
struct header { int64_t entry, workspace_size, arguments, captured, kept, outputs, single, sizes; };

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

static Object *allocate(Object *dtype, int rank, const int64_t *shape, int64_t bytes) {
    Object *usual = bytes >= LARGE ? set_handler(handler) : NULL;
    Py_IncRef(dtype);
    Object *array = new_array(array_type, dtype, rank, shape, NULL, NULL, 0, NULL);
    if (usual) Py_DecRef(set_handler(usual)), Py_DecRef(usual);
    return array;
}

static Object *launch(Object *plan, Object *const *arguments, intptr_t given) {
    const struct header *header = (const struct header *)PyBytes_AsString(PyTuple_GetItem(plan, NUMBERS));
    const int64_t *sizes = (const int64_t *)(header + 1), *next = sizes + header->sizes;
    Object *objects = PyTuple_GetItem(plan, OBJECTS);
    const int64_t inputs = header->arguments + header->captured;
    union { double real; int64_t whole; } scalars[inputs + 1];
    void *arrays[inputs + header->kept + header->outputs + 1];
    int64_t count = 0, bytes = 0;
    if (given != header->arguments) goto mismatch;
    for (int64_t at = 0; at < inputs; at++) {
        Object *object = at < given ? arguments[at] : PyTuple_GetItem(PyTuple_GetItem(plan, CAPTURED), at - given);
        const int64_t kind = *next++;
        int overflow = 0;
        if (kind == ARRAY || kind == STRIDED) { /* It need not be aligned, since no load of a kernel assumes that. */
            const Array *array = (const Array *)object;
            if (object->type != array_type || array->dtype != PyTuple_GetItem(objects, at) || array->rank != next[1]
                || (kind == ARRAY && !(array->flags & CONTIGUOUS))) goto mismatch;
            for (int axis = 0; axis < array->rank; axis++)
                if (array->shape[axis] != next[2 + axis]) goto mismatch;
            for (int axis = 0; kind == STRIDED && axis < array->rank; axis++)
                if (array->strides[axis] != next[2 + array->rank + axis]) goto mismatch;
            arrays[count++] = array->data;
            bytes += next[0], next += 2 + next[1] * (kind == STRIDED ? 2 : 1);
        } else if (kind == SAME) {
            if (object != PyTuple_GetItem(objects, at)) goto mismatch;
        } else {
            if (object->type != (kind == FLOAT ? &PyFloat_Type : &PyLong_Type)) goto mismatch;
            if (kind == FLOAT) scalars[at].real = PyFloat_AsDouble(object);
            else scalars[at].whole = PyLong_AsLongLongAndOverflow(object, &overflow);
            if (overflow) goto mismatch;
            arrays[count++] = scalars + at;
        }
    }
    for (int64_t at = 0; at < header->kept; at++, next++) {
        Object *found = PyTuple_GetItem(objects, inputs + at), *owner = *next < 0 ? NULL : ((Array *)arguments[*next])->base;
        const int is_frozen = owner && owner->type == frozen_type, must_be = found != &_Py_NoneStruct;
        if (*next >= 0 && (is_frozen != must_be || (is_frozen && !(found = PyDict_GetItem(owner, found))))) goto mismatch;
        if (must_be) arrays[count++] = ((Array *)found)->data;
    }
    if (!guards_hold(PyTuple_GetItem(plan, GUARDS))) goto mismatch;

    Object *result = header->single ? NULL : PyTuple_New(header->outputs);
    if (!header->single && !result) return NULL;
    for (int64_t at = 0; at < header->outputs; at++, bytes += next[0], next += 2 + next[1]) {
        Object *array = allocate(PyTuple_GetItem(objects, inputs + header->kept + at), (int)next[1], next + 2, next[0]);
        if (!array) return Py_DecRef(result), NULL;
        arrays[count++] = ((Array *)array)->data;
        if (header->single) result = array;
        else PyTuple_SetItem(result, at, array);
    }
    const struct actc_threads threads = threads_for_call();
    const size_t needed = ((actc_workspace_entry *)header->workspace_size)(sizes, threads.workers);
    char small[SMALL_WORKSPACE];
    void *workspace = needed <= sizeof small ? small : take(NULL, needed);
    if (!workspace) return Py_DecRef(result), PyErr_NoMemory();
    void *state = bytes + (int64_t)needed >= LONG_CALL_BYTES ? PyEval_SaveThread() : NULL;
    const actc_status status = ((actc_entry *)header->entry)(arrays, sizes, workspace, threads.workers > 1 ? &threads : NULL);
    if (state) PyEval_RestoreThread(state);
    if (workspace != small) give_back(NULL, workspace, needed);

    Object *finish = PyTuple_GetItem(plan, FINISH);
    if (!status && finish == missing) return result;
    Object *finished = status ? PyObject_CallFunction(PyTuple_GetItem(plan, FAIL), "L", (long long)status)
                              : PyObject_CallFunctionObjArgs(finish, result, NULL);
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

/* `nesting` holds a structure for each argument, and a function from actc_bind for their leaves. */
static Object *launch_nested(Object *nesting, Object *const *arguments, intptr_t given) {
    Object *structures = PyTuple_GetItem(nesting, 0), *plan = PyCFunction_GetSelf(PyTuple_GetItem(nesting, 1));
    Object *leaves[((const struct header *)PyBytes_AsString(PyTuple_GetItem(plan, NUMBERS)))->arguments + 1];
    intptr_t count = 0;
    int fits = given == PyTuple_Size(structures);
    for (intptr_t at = 0; fits && at < given; at++) fits = unpack(PyTuple_GetItem(structures, at), arguments[at], leaves, &count);
    Object *result = launch(plan, leaves, fits ? count : -1);
    while (count) Py_DecRef(leaves[--count]);
    return result;
}

Object *actc_nest(Object *nesting) {
    static Method method = {"launch", (void *)launch_nested, FAST_CALL, NULL};
    return PyCFunction_NewEx(&method, nesting, NULL);
}

Object *actc_empty(Object *dtype, int rank, const int64_t *shape, int64_t bytes) {
    return allocate(dtype, rank, shape, bytes);
}

void actc_start(Object *numpy_api, Object *sentinel, void *owner_type, const void *thread_settings) {
    void **table = PyCapsule_GetPointer(numpy_api, NULL);
    array_type = table[2];
    *(void **)&new_array = table[94];
    *(void **)&set_handler = table[304];
    handler = PyCapsule_New(&memory_handler, "mem_handler", NULL);
    missing = sentinel, frozen_type = owner_type, settings = thread_settings;
}

void actc_after_fork(void) { forget_workers(); }

actc_threads_entry actc_current_threads;
void actc_current_threads(struct actc_threads *threads) { *threads = (struct actc_threads){share, settings->count, 0}; }
