"""CUDA's streams, which do the work at once but refuse an order that a GPU would not guarantee."""

from contextlib import contextmanager


class Stream:
    def __init__(self, device=None):
        self.clock = {self: 0}
        """For each stream, how many of its operations are sure to be done before this one's next."""
        self._freed = {}

    def wait_stream(self, other):
        for stream, done in other.clock.items():
            self.clock[stream] = max(self.clock.get(stream, 0), done)

    def is_capturing(self):
        return False

    def _require(self, moments, fault):
        if any(self.clock.get(stream, 0) < moment for stream, moment in moments.items()):
            raise RuntimeError(f"A race between streams: {fault}. A wait_stream is missing.")


class Block:
    """The memory behind a tensor and its views. As with torch's allocator, it returns to the stream that took it."""

    def __init__(self):
        self.owner, self.uses = current_stream(), {}
        self.owner._require(self.owner._freed, "memory is reused while another stream may still read it")
        self.owner.clock[self.owner] += 1
        self.filled = {self.owner: self.owner.clock[self.owner]}

    def use(self):
        stream = current_stream()
        stream._require(self.filled, "a tensor is read before its own stream is sure to have filled it")
        stream.clock[stream] += 1
        self.uses[stream] = stream.clock[stream]

    def __del__(self):
        for stream, moment in self.uses.items():
            self.owner._freed[stream] = max(self.owner._freed.get(stream, 0), moment)


_active = [Stream()]


def current_stream(device=None):
    return _active[-1]


@contextmanager
def on_stream(stream):
    _active.append(stream)
    try:
        yield
    finally:
        _active.pop()
