/* The little of CUDA's host interface that an exported header needs. */
#pragma once
typedef struct emulated_stream *cudaStream_t;
