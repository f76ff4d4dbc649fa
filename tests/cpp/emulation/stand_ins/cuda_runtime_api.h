// Stands in for the names of the CUDA runtime that kernels/launch.h mentions.
#pragma once

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess };

inline cudaError_t cudaGetLastError() { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError_t) { return "no error"; }
