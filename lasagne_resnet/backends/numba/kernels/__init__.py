"""Numba code for one fused unit of a network. It knows arrays, never Theano.

    a = relu((x - center) * scale + shift + residual)     the preceding batch norm and sum
    y = conv(a, W) + addend, with its sum and squares     for the following batch norm

Reading order:
    unit       the formulas of both directions, and the checks that the kernels rely on
    gradients  a convolution's two gradients, each without a forward pass
    prepared   forward passes that keep their packed filters;  snapshot: for how long
    norm       batch norm's arithmetic per channel
    layout     the checked and cached plan, scratch and chunks of one shape
    plan       tables of offsets for one shape
    passes     the loops over threads, images and blocks
    chunks     the partition of a batch between threads
    rows       the element-wise steps
    winograd   3x3 convolution at stride 1;  direct: every other convolution
    filters    filter packing for those two
    product    their matrix product;  transforms: those of Winograd's method
    gate       squeeze-and-excitation, independent of the unit
    pooling    max and average pooling, likewise
    elementwise   any element-wise expression, from `bytecode` and `vector_math`
    strided    strided copies on that kernel;  reduction, mrg: sums and maxima; dropout's generator
    threads    the queue of jobs, and its threads;  scheduler: their loop
    others     SIMD, buffers, compilation and its cache
"""
