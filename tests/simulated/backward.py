"""The backward pass on the simulated device.

torch's engine asks the CUDA driver for its streams, so this walks the graph in its place. The nodes are torch's own.
"""

from collections import Counter, defaultdict

import torch


@torch.no_grad()
def backward(loss):
    waiting_for = _count_consumers(loss.grad_fn)
    gradients = defaultdict(dict, {loss.grad_fn: {loss.output_nr: torch.ones_like(loss)}})
    ready = [loss.grad_fn]
    while ready:
        node = ready.pop()
        incoming = gradients.pop(node, {})
        call = node.apply if isinstance(node, torch.autograd.function.BackwardCFunction) else node
        outgoing = call(*map(incoming.get, range(len(node._input_metadata)))) if incoming else ()
        outgoing = dict(enumerate(outgoing if isinstance(outgoing, tuple) else [outgoing]))
        for position, (parent, slot) in enumerate(node.next_functions):
            if parent is None:
                continue
            if (gradient := outgoing.get(position)) is not None:
                # A node leaves it to the engine to undo broadcasting and type promotion.
                wanted = parent._input_metadata[slot]
                gradient = gradient.sum_to_size(wanted.shape).to(wanted.dtype)
                earlier = gradients[parent].get(slot)
                gradients[parent][slot] = gradient if earlier is None else earlier + gradient
            waiting_for[parent] -= 1
            if not waiting_for[parent]:
                ready.append(parent)


def _count_consumers(root):
    consumers, unvisited = Counter(), [root]
    while unvisited:
        for parent, _ in unvisited.pop().next_functions:
            if parent is not None:
                consumers[parent] += 1
                if consumers[parent] == 1:
                    unvisited.append(parent)
    return consumers
