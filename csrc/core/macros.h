// Lets headers that build with a plain host compiler serve device code too.
#pragma once

#ifdef __CUDACC__
#define MYGEMM_HOST_DEVICE __host__ __device__ __forceinline__
#define MYGEMM_DEVICE __device__ __forceinline__
#else
#define MYGEMM_HOST_DEVICE inline
#define MYGEMM_DEVICE inline
#endif
