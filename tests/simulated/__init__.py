"""A simulated CUDA device, on which the real commands run with real values.

Its tensors say `cuda:0` and compute on the CPU. It shows which path the code takes on a GPU, which operators that
needs, and what crosses between host and device. It runs no CUDA kernel, and says nothing of speed, memory or NCCL.
"""
