"""`cupy.cuda`: devices, and streams whose copies to the host arrive only when awaited."""

import threading

log = []
"""What the host has asked of the device: ("upload" | "download" | "read" | "wait", stream)."""

_local = threading.local()


class _Scoped:
    """The innermost one entered on this thread is current."""

    @classmethod
    def entered(cls):
        return vars(_local).setdefault(cls.kind, [])

    def __enter__(self):
        self.entered().append(self)
        return self

    def __exit__(self, *_):
        self.entered().pop()


class Device(_Scoped):
    kind, mem_info = "device", (1 << 30, 1 << 30)

    def __init__(self, device=None):
        if device is None:
            device = self.entered()[-1] if self.entered() else 0
        self.id = getattr(device, "id", device)

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __hash__(self):
        return self.id

    def __repr__(self):
        return f"<CUDA Device {self.id}>"

    def synchronize(self):
        get_current_stream().synchronize()


class Stream(_Scoped):
    kind = "stream"

    def __init__(self, non_blocking=False):
        self.ptr, self.pending = id(self), []

    @classmethod
    def from_external(cls, stream):
        wrapped = cls()
        _, wrapped.ptr = stream.__cuda_stream__()
        return wrapped

    def record(self):
        return Event(self, list(self.pending))

    def synchronize(self):
        self.record().synchronize()


class Event:
    def __init__(self, stream, earlier):
        self._stream, self._earlier = stream, earlier

    def synchronize(self):
        log.append(("wait", self._stream))
        while self._stream.pending and self._stream.pending[0] in self._earlier:
            self._stream.pending.pop(0)()


Stream.null = Stream()


def get_current_stream():
    return Stream.entered()[-1] if Stream.entered() else Stream.null


def is_available():
    return True
