"""A strict simulated GPU: "cuda" is available, computes on the CPU, and refuses what CUDA refuses.

    with simulated_gpu() as gpu: ...               # here, and in the threads that start inside
    with in_child_processes(): ...                 # in every Python that starts inside, such as a kernel
    python tests/simulated_gpu.py SCRIPT [...]     # the same for a script, or for -m MODULE

A tensor "on the GPU" is a plain CPU tensor whose storage carries a mark. So values are real, views share their
device, and `Module.to` keeps its parameters. A function mode reads the marks before each call, and marks the results.

It refuses mixed devices (in custom backward passes too), NumPy on a device tensor, a generator of the wrong device,
integer matrix products and a GPU that is not there. Each GPU has a random stream of its own, and saved files keep
their device. With `tf32`, convolutions round their operands to ten bits while cuDNN's switch allows it.

It cannot show speed, memory, races, cuDNN's choice of algorithm, CUDA's own rounding or its other missing kernels.
It knows no streams, autocast, sparse tensors or torch.compile. A pass here is no run on a GPU: never report it as one.
"""

import gc
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device as default_device
from torch.utils._python_dispatch import TorchDispatchMode

CPU = torch.device("cpu")
HostGenerator = torch.Generator
RANDOM = re.compile(r"rand|dropout|bernoulli|multinomial|poisson|(normal|uniform|exponential|orthogonal)_?$")
PRODUCTS = {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "linear"}
NO_HOST_SCALARS = {"stack", "cat", "hstack", "vstack", "equal", "block_diag"}
# These take only a shape or a type from their other arguments, or copy between devices.
FOLLOW_THE_FIRST = {"copy_", "_foreach_copy_", "view_as", "expand_as", "reshape_as", "new_tensor", "__deepcopy__"}
UNCHECKED = {"_parse_to", "_has_compatible_shallow_copy_type", "is_same_size", "set_", "backward", "result_type"}


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


def storage_of(tensor: Tensor) -> Any:
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if tensor.layout == torch.strided else None


def place_of(tensor: Tensor) -> torch.device:
    return getattr(storage_of(tensor), "simulated_device", CPU)


def mark(value: Any, place: torch.device) -> Any:
    for tensor in tensors_in(value):
        if (storage := storage_of(tensor)) is not None:
            storage.simulated_device = place
    return value


def as_tf32(tensor: Tensor) -> Tensor:
    """Round to ten bits of mantissa, and let the gradient through."""
    if tensor.dtype != torch.float32:
        return tensor
    plain = tensor.detach()
    return tensor + (((plain.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) - plain)


class _AnyGenerator(type(HostGenerator)):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, HostGenerator)


class Generator(HostGenerator, metaclass=_AnyGenerator):
    """A CPU generator that answers with the device it was made for."""

    def __new__(cls, device: Any = "cpu") -> "Generator":
        made = super().__new__(cls)
        made.place = torch.device(device)
        return made

    @property
    def device(self) -> torch.device:
        return self.place

    def manual_seed(self, seed: int) -> "Generator":
        return super().manual_seed(seed if self.place == CPU else (seed + 0x9E3779B9) % 2**63)  # as CUDA's draws differ


class SimulatedGPU(TorchFunctionMode):
    def __init__(self, count: int, tf32: bool) -> None:
        super().__init__()
        self.count, self.tf32, self.current, self.operations = count, tf32, 0, 0
        self.streams = [Generator("cuda").manual_seed(index) for index in range(count)]

    def resolve(self, device: Any = None) -> torch.device:
        device = torch.device("cuda", device) if isinstance(device, int) else torch.device(device or "cuda")
        if device.type != "cuda":
            return CPU if device.type == "cpu" else device
        if (device.index or 0) >= self.count:
            raise RuntimeError("CUDA error: invalid device ordinal")
        return torch.device("cuda", self.current if device.index is None else device.index)

    @property
    def rounds(self) -> bool:
        newer = getattr(torch.backends.cudnn, "conv", None)  # reading the older switch raises once this one is set
        return self.tf32 and (newer.fp32_precision == "tf32" if newer else torch.backends.cudnn.allow_tf32)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords, name = dict(keywords or {}), getattr(function, "__name__", "")
        if name in ("__get__", "__set__"):
            return self._attribute(function, arguments)
        if name in UNCHECKED or function is torch.device:
            return function(*arguments, **keywords)
        if function is torch.autograd.grad:
            gradients = function(*arguments, **keywords)
            return tuple(mark(g, place_of(x)) for g, x in zip(gradients, tensors_in(arguments[1]), strict=True))
        if name in ("to", "cuda", "cpu", "type_as") or (name in ("as_tensor", "asarray") and _starts(arguments)):
            return self._move(name, function, arguments, keywords)

        asked = keywords.get("device")
        if asked is None and function in default_device._device_constructors():
            asked = default_device.CURRENT_DEVICE
        place = self._place(name, arguments, keywords) if asked is None else self.resolve(asked)
        generator = keywords.get("generator")
        if generator is not None and generator.device.type != place.type and place.type != "meta":
            raise RuntimeError(f"Expected a '{place.type}' device type for generator but found '{generator.device}'")
        if place.type != "cuda":
            return function(*arguments, **keywords)

        self.operations += 1
        if name in ("numpy", "__array__") and not keywords.get("force"):
            raise TypeError(f"can't convert {place} device type tensor to numpy. Use Tensor.cpu() first.")
        if name in PRODUCTS and not (arguments[0].is_floating_point() or arguments[0].is_complex()):
            raise RuntimeError(f"{name} is not implemented on CUDA for {arguments[0].dtype}")
        if name == "get_device":
            return place.index
        if asked is not None:
            keywords["device"] = CPU
        if name == "conv2d" and self.rounds:
            arguments = (as_tf32(arguments[0]), as_tf32(arguments[1]), *arguments[2:])
        if generator is None and RANDOM.search(name):
            with self._drawing_on(place):
                return mark(function(*arguments, **keywords), place)
        result = function(*arguments, **keywords)
        return mark(result.clone() if name in ("as_tensor", "asarray") else result, place)  # never NumPy's memory

    def _attribute(self, function: Any, arguments: Any) -> Any:
        name, place = getattr(function.__self__, "__name__", ""), place_of(arguments[0])
        if function.__name__ == "__set__":
            if name == "grad" and arguments[1] is not None and place_of(arguments[1]) != place:
                raise RuntimeError(f"cannot assign a gradient on {place_of(arguments[1])} to a tensor on {place}")
        elif place != CPU and name in ("device", "is_cuda", "is_cpu"):
            return {"device": place, "is_cuda": True, "is_cpu": False}[name]
        return mark(function(*arguments), place) if name == "grad" else function(*arguments)

    def _place(self, name: str, arguments: Any, keywords: dict[str, Any]) -> torch.device:
        """Where a call runs. Raises if CUDA would not take its tensors together."""
        if name in FOLLOW_THE_FIRST:
            return place_of(next(tensors_in(arguments)))
        if name in ("tensor", "as_tensor", "asarray"):  # a list of device scalars is read back
            return place_of(arguments[0]) if _starts(arguments) else CPU
        tensors = list(tensors_in([arguments, list(keywords.values())]))
        places = [place_of(tensor) for tensor in tensors]
        if len(set(places)) < 2:
            return places[0] if places else CPU
        if name in ("__getitem__", "__setitem__"):
            indices = [index for index in tensors_in(arguments[1]) if index.ndim]
            binding = [tensors[0], *(index for index in indices if place_of(index) != CPU)]
            if indices and name == "__setitem__":  # with slices alone it is a copy
                binding += [value for value in tensors_in(arguments[2]) if value.ndim]
        else:  # a CPU scalar may join in, unless it is written to
            written = re.fullmatch(r"__i(add|sub|mul|truediv)__|[a-z].*_", name)
            binding = [t for t in tensors if t.ndim or place_of(t) != CPU or name in NO_HOST_SCALARS]
            binding += tensors[:1] if written else []
        found = sorted({str(place_of(tensor)) for tensor in binding})
        if len(found) > 1:
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got {' and '.join(found)}")
        return place_of(binding[0])

    def _move(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any]) -> Tensor:
        tensor, *rest = arguments
        source = target = place_of(tensor)
        if name in ("cpu", "cuda"):
            target = CPU if name == "cpu" else self.resolve(keywords.get("device", rest[0] if rest else None))
            function, rest, keywords = Tensor.to, [CPU], {}
        elif keywords.get("device") is not None:
            target = self.resolve(keywords["device"])
            keywords["device"] = CPU if target.type == "cuda" else target
        elif _starts(rest):
            target = place_of(rest[0])
        elif rest and isinstance(rest[0], str | int | torch.device):
            target = self.resolve(rest[0])
            rest[0] = CPU if target.type == "cuda" else target
        result = function(tensor, *rest, **keywords)
        if target != source and not result.is_meta:
            result = result.clone()
            if result.grad_fn:  # the gradient travels back
                result.grad_fn.register_hook(lambda grads, _: tuple(mark(_own(g), source) for g in grads))
        return result if result.is_meta else mark(result, target)

    @contextmanager
    def _drawing_on(self, place: torch.device) -> Iterator[None]:
        host, stream = torch.get_rng_state(), self.streams[place.index]
        torch.set_rng_state(stream.get_state())
        try:
            yield
        finally:
            stream.set_state(torch.get_rng_state())
            torch.set_rng_state(host)


def _starts(arguments: Any) -> bool:
    """Whether the first argument is a tensor."""
    return bool(arguments) and isinstance(arguments[0], Tensor)


def _own(gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else gradient.clone()


class _MarkGradients(TorchDispatchMode):
    """Autograd's own calls pass no function mode, so this marks their results for the hooks that receive them."""

    def __init__(self, gpu: SimulatedGPU) -> None:
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        with torch._C.DisableTorchFunction():
            place = next((place for place in map(place_of, tensors_in(arguments)) if place != CPU), None)
            if place and function is torch.ops.aten.convolution_backward.default and self.gpu.rounds:
                arguments = (as_tf32(arguments[0]), *arguments[1:])
            result = function(*arguments, **(keywords or {}))
            return mark(result, place) if place and not function._schema.is_mutable else result


@contextmanager
def simulated_gpu(count: int = 1, tf32: bool = False) -> Iterator[SimulatedGPU]:
    import torch._dynamo  # the first optimiser loads it, and it must not see the pretence while it loads

    gpu = SimulatedGPU(count, tf32)
    run_backward, start_thread = torch.autograd._engine_run_backward, threading.Thread.start

    def backward(outputs: Any, gradients: Any, *arguments: Any, **keywords: Any) -> Any:
        for output, gradient in zip(outputs, gradients, strict=True):
            if isinstance(output, Tensor):
                mark(gradient, place_of(output))
        with gpu, _MarkGradients(gpu):
            return run_backward(outputs, gradients, *arguments, **keywords)

    def start(thread: threading.Thread) -> None:
        def run_simulated(run: Callable[[], None] = thread.run) -> None:
            with gpu:
                run()

        thread.run = run_simulated
        start_thread(thread)

    def stream(device: Any = None) -> Generator:
        return gpu.streams[gpu.resolve(device).index]

    def saved_as(storage: Any) -> str | None:
        place = getattr(storage, "simulated_device", CPU)
        return None if place == CPU else str(place)

    def loaded_on(storage: Any, location: str) -> Any:
        if not location.startswith("cuda"):
            return None
        getattr(storage, "_untyped_storage", storage).simulated_device = gpu.resolve(location)
        return storage

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: count,
        "current_device": lambda: gpu.current,
        "set_device": lambda device: setattr(gpu, "current", gpu.resolve(device).index),
        "get_device_name": lambda device=None: "Simulated GPU",
        "get_device_capability": lambda device=None: (9, 0),
        "get_device_properties": lambda device=None: SimpleNamespace(name="Simulated GPU", total_memory=80 * 10**9),
        "get_arch_list": lambda: ["sm_90"],
        "get_rng_state": lambda device=None: stream(device).get_state(),
        "set_rng_state": lambda state, device=None: stream(device).set_state(state),
        "manual_seed": lambda seed: stream().manual_seed(seed),
        "manual_seed_all": lambda seed: [each.manual_seed(seed) for each in gpu.streams],
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: None,
        "empty_cache": lambda: None,
    }
    packages = [(0, saved_as, loaded_on), *torch.serialization._package_registry]
    with ExitStack() as stack:
        stack.enter_context(patch.multiple(torch.cuda, **cuda))
        stack.enter_context(patch.object(torch.accelerator, "current_accelerator", lambda check_available=False: None))
        stack.enter_context(patch.object(torch, "Generator", Generator))
        stack.enter_context(patch.object(torch.serialization, "_package_registry", packages))
        stack.enter_context(patch.object(torch.autograd, "_engine_run_backward", backward))
        stack.enter_context(patch.object(threading.Thread, "start", start))
        yield stack.enter_context(gpu)


@contextmanager
def in_child_processes(count: int = 1, tf32: bool = True) -> Iterator[None]:
    """Python only warns if this start-up hook fails, so ask for "cuda" by name in the child."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(__file__, folder)
        hook = f"import gc\ngc.set_threshold(*{gc.get_threshold()})\nfrom simulated_gpu import simulated_gpu\n"
        hook += f"gpu = (kept := simulated_gpu({count}, {tf32})).__enter__()\n"
        Path(folder, "sitecustomize.py").write_text(hook, encoding="utf-8")
        with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(filter(None, [folder, os.getenv("PYTHONPATH")]))):
            yield


if __name__ == "__main__":
    with in_child_processes():
        sys.exit(subprocess.call([sys.executable, *sys.argv[1:]]))
