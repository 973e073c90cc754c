"""A GPU that is simulated on the CPU, so that `device=cuda` can be tested without one.

Each of its tensors wraps a CPU tensor, and lies on PyTorch's spare device type, PrivateUse1. To
Python code that device goes by the name cuda:0. It follows CUDA's rules about mixing devices and
about which operations make the host wait, and it has its own generator, memory and clock.

It rests on private names of PyTorch 2.14, and cannot be taken out of a process again.
"""

import time
from functools import cache
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

NAME, MEMORY, CYCLES_PER_SECOND = "Simulated GPU", 8 * 10**9, 1e9
CPU, CUDA, SPARE = torch.device("cpu"), torch.device("cuda:0"), torch.device("privateuseone:0")
GENERATOR = torch.Generator()
aten = torch.ops.aten
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host waits for these, and for any operation whose tags say that it reads the values.
READING = {aten._linalg_check_errors, aten._linalg_eigh, aten._linalg_svd, aten.histc}
READING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Stream:
    """The queue of the GPU's work. Only `torch.cuda._sleep` leaves the GPU behind the host.

    A wait takes no real time. It sets the simulation's clock forward instead.
    """

    forbids_waits = False
    busy_until = waited = 0.0

    def now(self):
        return time.perf_counter() + self.waited

    def end(self):
        """Return the time by which all work so far will be done."""
        return max(self.now(), self.busy_until)

    def sleep(self, cycles):
        self.busy_until = self.end() + cycles / CYCLES_PER_SECOND

    def wait(self, reason):
        if self.forbids_waits:
            raise RuntimeError(f"called a synchronizing CUDA operation: {reason}")
        self.waited += max(self.busy_until - self.now(), 0)

    def set_sync_debug_mode(self, mode):
        self.forbids_waits = mode == "error"


STREAM = Stream()


class Event:
    """Stands in for `torch.cuda.Event`."""

    def __init__(self, enable_timing=False):
        self.enable_timing = enable_timing

    def record(self, stream=None):
        self.time = STREAM.end()

    def query(self):
        return self.time <= STREAM.now()

    def synchronize(self):
        STREAM.wait("an event")

    def elapsed_time(self, end):
        if not (self.enable_timing and end.enable_timing and self.query() and end.query()):
            raise RuntimeError("Both events must be completed, and have timing enabled")
        return 1e3 * (end.time - self.time)


class Allocation:
    """Counts a storage's bytes as the GPU's, for as long as the storage keeps this object."""

    allocated = peak = 0

    def __init__(self, size):
        self.size = size
        Allocation.allocated += size
        Allocation.peak = max(Allocation.peak, Allocation.allocated)

    def __del__(self):
        type(self).allocated -= self.size

    @classmethod
    def count(cls, host):
        storage = host.untyped_storage()
        if "allocation" not in vars(storage) or storage.allocation.size != storage.nbytes():
            storage.allocation = cls(storage.nbytes())

    @classmethod
    def reset_peak(cls, device=None):
        cls.peak = cls.allocated


class GpuTensor(Tensor):
    """A tensor on the simulated GPU, whose values are those of the CPU tensor `host`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        if host.is_inference() == torch.is_inference_mode_enabled():
            self = cls._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device=SPARE)
        else:  # a view is of the same kind as its base
            with torch.inference_mode(host.is_inference()):
                return cls(host)
        self.host = host
        return self

    def __repr__(self):
        return f"GpuTensor({self.host})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def tolist(self):
        return self.detach().cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.detach().cpu().numpy()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            return _run(operation, args, kwargs or {})


@cache
def _facts(operation):
    """Return what the simulation needs to know of an operation."""
    tags, family = set(operation.tags), operation.overloadpacket
    return SimpleNamespace(
        family=family,
        composite=operation._can_decompose(),
        reads=family in READING or (bool(tags & READING_TAGS) and family not in INDEXING),
        draws=torch.Tag.nondeterministic_seeded in tags,
        reshapes=torch.Tag.inplace_view in tags,
        mutates=operation._schema.is_mutable,
        views=operation.is_view,
    )


def _run(operation, args, kwargs):
    """Apply CUDA's rules to an operation, and compute it on the CPU."""
    facts = _facts(operation)
    if facts.family is aten._has_compatible_shallow_copy_type:
        return isinstance(args[0], GpuTensor) and isinstance(args[1], GpuTensor)
    if facts.composite:  # only in inference mode, where autograd has not taken it apart
        return operation.decompose(*args, **kwargs)

    on_gpu, on_cpu = {}, []
    host_args = _unwrapped(args, on_gpu, on_cpu)
    host_kwargs = {name: _unwrapped(value, on_gpu, on_cpu) for name, value in kwargs.items()}
    leaves_gpu = host_kwargs.pop("device", None) == CPU
    if on_cpu or facts.family in INDEXING:
        _check_devices(facts.family, args, on_cpu)
    if facts.reads or (leaves_gpu and facts.family is aten._to_copy):
        STREAM.wait(operation)

    if facts.draws:
        result = _draw(operation, host_args, host_kwargs)
    else:
        result = operation(*host_args, **host_kwargs)
    if facts.reshapes:  # so the wrapper's own shape must change too
        with torch._C._DisableTorchDispatch(), torch._C._PreserveDispatchKeyGuard():
            torch._C._set_meta_in_tls_dispatch_include(True)
            operation(*args, **kwargs)
    if leaves_gpu or (facts.family is aten.copy_ and on_cpu and on_cpu[0] is args[0]):
        return result
    return _wrapped(result, on_gpu if facts.mutates else {}, facts.views)


def _unwrapped(value, on_gpu, on_cpu):
    """Replace each GPU tensor by its host tensor, and collect the tensors of both devices."""
    if isinstance(value, GpuTensor):
        on_gpu[id(value.host)] = value
        return value.host
    if isinstance(value, list | tuple):
        return [_unwrapped(entry, on_gpu, on_cpu) for entry in value]
    if isinstance(value, Tensor):
        on_cpu.append(value)
    return value


def _wrapped(result, changed_in_place, is_view):
    if isinstance(result, list | tuple):
        return type(result)(_wrapped(entry, changed_in_place, is_view) for entry in result)
    if not isinstance(result, Tensor):
        return result
    if not is_view:
        Allocation.count(result)
    return changed_in_place[id(result)] if id(result) in changed_in_place else GpuTensor(result)


def _check_devices(family, args, on_cpu):
    """Refuse CPU tensors where CUDA would, and wait where it would copy them or read a mask."""
    if family is aten.copy_:
        non_blocking = len(args) > 2 and args[2]
        is_upload = isinstance(args[0], GpuTensor)
        same_layout = args[0].dtype == args[1].dtype and args[1].is_contiguous()
        if not (non_blocking and is_upload and same_layout and _is_pinned(args[1])):
            STREAM.wait("an upload that blocks" if is_upload else "a download")
        return
    if family in INDEXING and isinstance(args[0], GpuTensor):
        indices = [index for index in args[1] if index is not None]
        if any(not isinstance(i, GpuTensor) or i.dtype == torch.bool for i in indices):
            STREAM.wait("indexing by a mask, or by a tensor on the CPU")
        on_cpu = [value for value in on_cpu if all(value is not index for index in indices)]
    if any(value.ndim for value in on_cpu):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {family}")


def _draw(operation, args, kwargs):
    """Compute a random operation with the GPU's generator."""
    if kwargs.get("generator") is not None:
        raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
    state_of_cpu = torch.get_rng_state()
    torch.set_rng_state(GENERATOR.get_state())
    try:
        return operation(*args, **kwargs)
    finally:
        GENERATOR.set_state(torch.get_rng_state())
        torch.set_rng_state(state_of_cpu)


def _pinned(tensor):
    copy = tensor.clone()
    copy.untyped_storage().pinned = True
    return copy


def _is_pinned(tensor):
    return hasattr(tensor.untyped_storage(), "pinned")


def _set_data(tensor, value):
    Tensor.data.__set__(tensor, value)
    if isinstance(value, GpuTensor):
        tensor.host = value.host


REPLACED = {
    Tensor.pin_memory: _pinned,
    Tensor.is_pinned: _is_pinned,
    Tensor.cuda: lambda tensor, *_: tensor.to(SPARE),
    Tensor.is_cuda.__get__: lambda tensor: tensor.device == SPARE,
    Tensor.device.__get__: lambda tensor: CUDA if tensor.device == SPARE else tensor.device,
    Tensor.data.__set__: _set_data,
    torch.device: torch.device,
}


class CalledCuda(TorchFunctionMode):
    """Gives the spare device the name cuda:0, in all that Python asks of PyTorch."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function in REPLACED:
            return REPLACED[function](*args, **kwargs or {})
        if kwargs and "device" in kwargs:
            kwargs = kwargs | {"device": _spare_for_cuda(kwargs["device"])}
        if function is Tensor.to:
            args = map(_spare_for_cuda, args)
        return function(*args, **kwargs or {})


def _spare_for_cuda(value):
    if not (isinstance(value, str | torch.device) and str(value).startswith("cuda")):
        return value
    if torch.device(value).index:
        raise RuntimeError("CUDA error: invalid device ordinal")
    _initialise()
    return SPARE


def _initialise():
    """As under CUDA, the generator appears only once the device has been used."""
    torch.cuda.default_generators = (GENERATOR,)


def _allocator(operation):
    def allocate(*args, **kwargs):
        with torch._C.DisableTorchFunction():
            return _wrapped(operation(*args, **kwargs | {"device": CPU}), {}, is_view=False)

    return allocate


def install():
    """Make `torch.cuda` show one GPU, for the rest of this process."""
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("simulated")
    install.library = torch.library.Library("aten", "IMPL")  # it lasts while it is referred to
    for operation in aten.empty.memory_format, aten.empty_strided.default:
        install.library.impl(operation, _allocator(operation), "PrivateUse1")
    zeros = _allocator(aten.zeros.default)  # which forward mode takes for a missing tangent
    install.library.impl(aten._efficientzerotensor.default, zeros, "PrivateUse1")
    torch._C._set_only_lift_cpu_tensors(True)  # `torch.tensor` then fills on the CPU, and uploads
    torch.__future__.set_swap_module_params_on_conversion(True)  # `.data` cannot change a class
    torch.backends.cudnn.enabled = False
    torch._C._cuda_clearCublasWorkspaces = lambda: None

    properties = SimpleNamespace(name=NAME, total_memory=MEMORY, major=8, minor=0, uuid="0")
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        get_device_properties=lambda device=None: properties,
        _lazy_init=_initialise,
        is_current_stream_capturing=lambda: False,
        current_stream=lambda device=None: STREAM,
        synchronize=lambda device=None: STREAM.wait("synchronize"),
        set_sync_debug_mode=STREAM.set_sync_debug_mode,
        _sleep=STREAM.sleep,
        Event=Event,
        mem_get_info=lambda device=None: (MEMORY - Allocation.allocated, MEMORY),
        memory_allocated=lambda device=None: Allocation.allocated,
        memory_reserved=lambda device=None: Allocation.allocated,
        max_memory_allocated=lambda device=None: Allocation.peak,
        reset_peak_memory_stats=Allocation.reset_peak,
    )
    CalledCuda().__enter__()
