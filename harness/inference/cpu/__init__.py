"""Faster kernels for any model on an x86 processor. They replace calls of torch, and change no module."""
