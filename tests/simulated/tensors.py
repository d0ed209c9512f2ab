"""Tensors that say `cuda:0`, compute on the CPU, and refuse what CUDA refuses."""

from functools import cache

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from . import mps
from .ledger import Ledger
from .streams import Block

aten = torch.ops.aten
CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_SOFTMAXES = {aten._softmax.default, aten._log_softmax.default}
_SOFTMAX_GRADIENTS = {aten._softmax_backward_data.default, aten._log_softmax_backward_data.default}
_TAGS_OF_WAITING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}


class DeviceTensor(torch.Tensor):
    """`host` is the CPU tensor that holds the values."""

    ledger = Ledger()
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, host, block=None):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        self = torch.Tensor._make_wrapper_subclass(cls, host.shape, device=CUDA, **layout)
        self.host, self.block = host, block or Block()
        if host.dtype == torch.float64:
            cls.ledger.note(cls.ledger.beyond_mps, "float64")
        return self

    def __repr__(self):
        return f"DeviceTensor({self.host})"

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.host, self.block = other.host, other.block

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        return self.detach().cpu().numpy()

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        # In inference mode, an operator that is made of others arrives whole.
        if _is_composite(operator):
            return operator._op_dk(_COMPOSITE, *args, **kwargs)
        if operator is aten.copy_.default:
            return _copy(*args, **kwargs)
        if operator is aten._to_copy.default and kwargs.get("device") == CPU:
            target = torch.empty_like(args[0].host, dtype=kwargs.get("dtype"))
            return _copy(target, args[0], kwargs.get("non_blocking", False))
        # Only CUDA's softmax converts between half and float itself.
        if operator in _SOFTMAXES and args[2]:
            args = (args[0].float(), args[1], False)
        if operator in _SOFTMAX_GRADIENTS and args[3] != args[0].dtype:
            return _compute(operator, (*args[:3], args[0].dtype), kwargs).to(args[3])
        # On a map of one pixel, the CPU's bf16 kernel sometimes makes NaN of finite numbers.
        if operator is aten.convolution_backward.default and args[0].dtype == torch.bfloat16:
            gradients = _compute(operator, tree_map_only(torch.Tensor, torch.Tensor.float, args), kwargs)
            return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, gradients)
        return _compute(operator, args, kwargs)


def allocate(operator):
    """A CUDA kernel for `empty` or `empty_strided`, through which torch makes every new tensor."""

    def kernel(*args, **kwargs):
        return DeviceTensor(operator(*args, **{**kwargs, "device": CPU}))

    return kernel


@cache
def _is_composite(operator):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return has_kernel(operator.name(), _COMPOSITE) and not has_kernel(operator.name(), "CUDA")


def _on_host(tensor):
    return tensor.host if isinstance(tensor, DeviceTensor) else tensor


def _copy(target, source, non_blocking=False):
    ledger = DeviceTensor.ledger
    for tensor in (target, source):
        if isinstance(tensor, DeviceTensor):
            tensor.block.use()
    if not isinstance(target, DeviceTensor):
        ledger.traffic.bytes_to_host += target.nbytes
        # Even after a copy that does not block, the host has to wait before it reads.
        ledger.wait()
    elif not isinstance(source, DeviceTensor):
        ledger.traffic.bytes_to_device += target.nbytes
        if not non_blocking:
            ledger.wait()
    _on_host(target).copy_(_on_host(source))
    return target


def _compute(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    inputs = [tensor for tensor in tensors if isinstance(tensor, DeviceTensor)]
    _check_devices(operator, args, tensors)
    _account(operator, args)
    for tensor in inputs:
        tensor.block.use()
    stays = kwargs.get("device") != CPU
    host_args, host_kwargs = tree_map_only(DeviceTensor, _on_host, (args, kwargs))
    if "device" in kwargs:
        host_kwargs["device"] = CPU
    with torch.autocast("cpu", enabled=False):
        outputs = operator(*host_args, **host_kwargs)
    return tree_map_only(torch.Tensor, lambda host: _wrap(host, operator, inputs), outputs) if stays else outputs


def _check_devices(operator, args, tensors):
    """CUDA takes a host tensor only as a scalar, or as the index of a device tensor."""
    if operator.overloadpacket in _INDEXING and isinstance(args[0], DeviceTensor):
        tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if any(tensor.ndim and not isinstance(tensor, DeviceTensor) for tensor in tensors):
        raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu in {operator}")


def _account(operator, args):
    ledger = DeviceTensor.ledger
    ledger.note(ledger.operators, operator.name())
    if fault := mps.refusal_of_arguments(operator, args):
        ledger.note(ledger.beyond_mps, fault)
    if operator.overloadpacket in _INDEXING:
        for index in (index for index in args[1] if index is not None):
            if not isinstance(index, DeviceTensor):
                ledger.traffic.bytes_to_device += index.nbytes
            if index.dtype == torch.bool or not isinstance(index, DeviceTensor):
                ledger.wait()
    elif _TAGS_OF_WAITING.intersection(operator.tags) or operator.name() == "torchvision::nms":
        # The host needs a value, if only to learn the size of the output.
        ledger.wait()


def _wrap(host, operator, inputs):
    if operator._schema.is_mutable:
        for tensor in (tensor for tensor in inputs if tensor.host is host):
            if (tensor.shape, tensor.stride()) != (host.shape, host.stride()):
                with torch._C._DisableTorchDispatch(), torch.inference_mode(tensor.is_inference()):
                    tensor.data = DeviceTensor(host, tensor.block)
            return tensor
    if not operator.is_view:
        return DeviceTensor(host)
    # A view is an inference tensor only if its base is.
    with torch.inference_mode(inputs[0].is_inference()):
        return DeviceTensor(host, inputs[0].block)
