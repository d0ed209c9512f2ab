# Two processes on the CPU, to try a distributed job without GPUs.
accelerator: cpu
devices: 2
