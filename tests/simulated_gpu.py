"""A stand-in for a GPU on a build of torch for CPUs. Its tensors hold real values, and refuse to mix with the host's.

It is a device of torch's `PrivateUse1` backend, whose storages are aliases of host memory and whose kernels are the
CPU's. It shows nothing of CUDA's own kernels, streams, memory, speed or NCCL. A backend cannot be removed again, so
`install` belongs in a process of its own.
"""

import functools

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "simulated"
_ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_TAKE_HOST_INDICES = {"aten::index", "aten::index_put", "aten::index_put_", "aten::_index_put_impl_"}
_libraries = []  # torch drops a library's kernels when the library is collected


@functools.cache
def install():
    """Register the device, and make it the GPU that the package finds."""
    from ray_a3c.models import devices

    _setup_privateuseone_for_python_backend(NAME)
    torch.autograd.set_multithreading_enabled(False)
    _libraries.extend(torch.library.Library(namespace, "IMPL") for namespace in ("_", "aten"))
    any_operator, aten = _libraries
    any_operator.fallback(_kernel, "PrivateUse1")
    for name in _operators_with_their_own_kernel():
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
        aten.impl(name, functools.partial(_kernel, operator), "PrivateUse1")
    aten.impl("_copy_from", _transfer, "PrivateUse1")
    aten.impl("_thnn_fused_lstm_cell", _lstm_cell, "AutogradPrivateUse1")
    aten.impl("_thnn_fused_gru_cell", _gru_cell, "AutogradPrivateUse1")
    devices.GPU = torch.device(NAME, 0)
    devices._try_gpu = lambda: (True, None)


def _operators_with_their_own_kernel():
    """A fallback loses to torch's generic decompositions, which would round otherwise than the CPU does."""
    for qualified in torch._C._dispatch_get_all_op_names():
        namespace, _, name = qualified.partition("::")
        moves_memory = name.startswith(("set_", "is_set_to", "copy_", "_copy_from"))
        if (
            namespace == "aten"
            and not moves_memory
            and torch._C._dispatch_has_kernel_for_dispatch_key(qualified, "CPU")
        ):
            yield name
    yield from ("convolution", "convolution_backward")


def _kernel(operator, *arguments, **options):
    if operator.is_view:
        return operator.redispatch(_ON_CPU, *arguments, **options)
    operands = []
    """Pairs of a tensor on the device and its alias on the host."""

    def to_host(value):
        if isinstance(value, torch.device):
            return torch.device("cpu")
        if not isinstance(value, torch.Tensor):
            return value
        if value.device.type == NAME:
            operands.append((value, _host_alias(value)))
            return operands[-1][1]
        # As on CUDA, a host tensor may only be a scalar or an index, and is never written to.
        is_subject = bool(arguments) and value is arguments[0]
        is_scalar = value.ndim == 0 and not (is_subject and operator._schema.is_mutable)
        is_index = operator._schema.name in _TAKE_HOST_INDICES and not is_subject and not value.is_floating_point()
        if not (is_scalar or is_index):
            raise RuntimeError(f"{operator} got tensors on two devices, {NAME} and cpu")
        return value

    def to_device(value):
        if not isinstance(value, torch.Tensor):
            return value
        own = next((own for own, alias in operands if alias is value), None)  # an operand that was written to
        return _alias_on_device(value, torch._C._acc.create_empty_tensor((0,), value.dtype) if own is None else own)

    return tree_map(to_device, operator(*tree_map(to_host, arguments), **tree_map(to_host, options)))


def _host_alias(tensor):
    if tensor.device.type != NAME:
        return tensor.detach()
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage().on_host, *layout)


def _alias_on_device(source, tensor):
    """Point `tensor` at the memory of `source`, unless it is there already."""
    memory = source.untyped_storage()
    if getattr(tensor.untyped_storage(), "on_host", None) is not memory or tensor.shape != source.shape:
        alias = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), tensor.device, memory.nbytes())
        alias.on_host = memory
        layout = source.storage_offset(), source.shape, source.stride()
        torch.ops.aten.set_.source_Storage_storage_offset.redispatch(_ON_CPU, tensor, alias, *layout)
    return tensor


def _transfer(source, target, non_blocking=False):
    _host_alias(target).copy_(_host_alias(source))
    return target


# Off the CPU, torch's recurrent layers leave each step's gates to these two kernels. The last result is a workspace.


def _lstm_cell(from_input, from_hidden, cell, input_bias, hidden_bias):
    gates = (from_input + input_bias) + (from_hidden + hidden_bias)
    input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
    cell = input_gate.sigmoid() * candidate.tanh() + forget_gate.sigmoid() * cell
    return cell.tanh() * output_gate.sigmoid(), cell, gates


def _gru_cell(from_input, from_hidden, hidden, input_bias, hidden_bias):
    size = hidden.shape[1]
    from_input = from_input + input_bias
    from_hidden = from_hidden + hidden_bias
    reset, update = (from_input + from_hidden)[:, : 2 * size].sigmoid().chunk(2, dim=1)
    candidate = (from_input[:, 2 * size :] + reset * from_hidden[:, 2 * size :]).tanh()
    return (1 - update) * candidate + update * hidden, from_input
