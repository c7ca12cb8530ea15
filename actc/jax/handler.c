/* Runs a kernel for XLA's foreign function interface. The one attribute is the address of a plan,
   and the last result is the workspace. */
#include <stdint.h>

#include "actc_abi.h"
#include "xla/ffi/api/c_api.h"

#if defined(__x86_64__)
#define GET_MODE() __builtin_ia32_stmxcsr()
#define SET_MODE(mode) __builtin_ia32_ldmxcsr(mode)
#define FLUSH_TO_ZERO 0x8040u
#else
#define GET_MODE() ({ uint64_t fpcr; __asm__ volatile("mrs %0, fpcr" : "=r"(fpcr)); fpcr; })
#define SET_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)(mode)) : "memory")
#define FLUSH_TO_ZERO 0x1000000u
#endif

struct plan {
    actc_entry *run;
    actc_threads_entry *current_threads;
    const char *const *messages;
    int64_t most_workers, is_elementwise, captured;
    int64_t rest[]; /* The captured arrays, then the sizes. */
};

XLA_FFI_Error *actc_handler(XLA_FFI_CallFrame *frame) {
    if (frame->extension_start && frame->extension_start->type == XLA_FFI_Extension_Metadata) {
        XLA_FFI_Metadata *metadata = ((XLA_FFI_Metadata_Extension *)frame->extension_start)->metadata;
        metadata->api_version = (XLA_FFI_Api_Version){XLA_FFI_Api_Version_STRUCT_SIZE, NULL, XLA_FFI_API_MAJOR, XLA_FFI_API_MINOR};
        metadata->traits = 0;
        return NULL;
    }
    const struct plan *plan = *(struct plan **)((XLA_FFI_Scalar *)frame->attrs.attrs[0])->value;
    void *arrays[frame->args.size + plan->captured + frame->rets.size];
    int64_t count = 0, elements = 1;
    for (int64_t at = 0; at < frame->args.size; at++) arrays[count++] = ((XLA_FFI_Buffer *)frame->args.args[at])->data;
    for (int64_t at = 0; at < plan->captured; at++) arrays[count++] = (void *)plan->rest[at];
    for (int64_t at = 0; at < frame->rets.size; at++) arrays[count++] = ((XLA_FFI_Buffer *)frame->rets.rets[at])->data;
    const XLA_FFI_Buffer *first = frame->rets.rets[0];
    for (int64_t axis = 0; axis < first->rank; axis++) elements *= first->dims[axis];
    struct actc_threads threads;
    plan->current_threads(&threads);
    if (threads.workers > plan->most_workers) threads.workers = plan->most_workers;

    const unsigned mode = GET_MODE(); /* XLA flushes subnormals to zero; actc's kernels keep them. */
    SET_MODE(mode & ~FLUSH_TO_ZERO);
    const int64_t *sizes = plan->is_elementwise ? &elements : plan->rest + plan->captured;
    const int status = actc_code(plan->run(arrays, sizes, arrays[count - 1], threads.workers > 1 ? &threads : NULL));
    SET_MODE(mode);
    if (!status) return NULL;
    const char *message = status == ACTC_NO_MEMORY ? "MemoryError: there is no memory for a loop's tape or array" : plan->messages[status - 1];
    XLA_FFI_Error_Create_Args error = {
        XLA_FFI_Error_Create_Args_STRUCT_SIZE, NULL, message, XLA_FFI_Error_Code_INVALID_ARGUMENT};
    return frame->api->XLA_FFI_Error_Create(&error);
}
