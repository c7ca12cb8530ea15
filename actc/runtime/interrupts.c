/* Lets Ctrl-C end a kernel that has loops, on all the threads that work for it. */
#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

int PyErr_CheckSignals(void);
void PyEval_RestoreThread(void *), *PyEval_SaveThread(void);

/* A call of such a kernel. `state` is Python's, once the GIL is released. */
struct call { void *state; int64_t asked; atomic_int has_raised; };
static _Thread_local struct call *own_call, *helped_call;

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

/* A kernel calls this every so many operations. Only the main thread runs Python's signal handlers. */
int actc_is_interrupted(void) {
    enum { BETWEEN_ASKS = 50 * 1000 * 1000 };
    struct call *call = own_call;
    if (!call) return helped_call && helped_call->has_raised;
    if (call->has_raised) return 1;
    if (!call->state) call->state = PyEval_SaveThread();
    const int64_t now = nanoseconds();
    if (!call->asked) call->asked = now;
    if (now - call->asked < BETWEEN_ASKS) return 0;
    call->asked = now, own_call = NULL; /* A handler may call another kernel. */
    PyEval_RestoreThread(call->state);
    call->has_raised = PyErr_CheckSignals() != 0;
    call->state = PyEval_SaveThread(), own_call = call;
    return call->has_raised;
}
