"""The simulated GPU leans on PyTorch's private names. A new release must not blunt it unseen."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from simulated_gpu import simulated_gpu


class StrayInBackward(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, delta: delta * torch.ones(2))


def saved_and_loaded(tensor, **keywords):
    torch.save(tensor, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **keywords)


def trains():
    model = torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3), torch.nn.Dropout())
    optimizer, before = torch.optim.Adam(model.parameters()), model[0].weight.detach().clone()
    model.to("cuda")(torch.randn(8, 2, device="cuda")).square().sum().backward()
    optimizer.step()
    return model[0].weight.grad.is_cuda and not torch.equal(model[0].weight.cpu(), before)


def leaves_the_host_stream():
    before = torch.get_rng_state()
    return F.dropout(torch.rand(9, device="cuda")).is_cuda and torch.equal(before, torch.get_rng_state())


def as_the_default():
    with torch.device("cuda"):
        return torch.ones(2).is_cuda and not torch.ones(2, device="cpu").is_cuda


def on_a_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def convolution_error(allow_tf32):
    images, weight = torch.randn(2, 4, 8, 8, 8)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=allow_tf32):
        error = F.conv2d(images.cuda(), weight.cuda()).cpu() - (exact := F.conv2d(images, weight))
    return float(error.norm() / exact.norm())


def test_it_refuses_what_cuda_refuses_and_allows_the_rest():
    with simulated_gpu(count=2, tf32=True):
        host, device, index = torch.ones(2, 2), torch.ones(2, 2, device="cuda"), torch.tensor([1, 0])
        faults = {
            "a product across devices": ("same device", lambda: device @ host),
            "a view across devices": ("same device", lambda: device.T[0] + host[0]),
            "the same on a thread": ("same device", lambda: on_a_thread(lambda: device @ host)),
            "two GPUs": ("same device", lambda: device + device.to("cuda:1")),
            "a network left behind": ("same device", lambda: torch.nn.Linear(2, 2)(device)),
            "labels left behind": ("same device", lambda: F.cross_entropy(device, index)),
            "a device index into the host": ("same device", lambda: host[index.cuda()]),
            "host values at an index": ("same device", lambda: device.__setitem__(index, host)),
            "a host scalar written to": ("same device", lambda: torch.zeros(()).add_(device.sum())),
            "a host scalar stacked": ("same device", lambda: torch.stack([device.sum(), host.sum()])),
            "a load without map_location": ("same device", lambda: saved_and_loaded(device) + host),
            "a stray in a backward pass": (
                "same device",
                lambda: StrayInBackward.apply(device.clone().requires_grad_()).sum().backward(),
            ),
            "a host gradient": ("assign a gradient", lambda: setattr(device.clone(), "grad", host)),
            ".numpy()": ("to numpy", lambda: device.numpy()),
            "a NumPy operand": ("to numpy", lambda: device * host.numpy()),
            "a host generator": ("generator", lambda: torch.randn(2, device="cuda", generator=torch.Generator())),
            "a device generator": ("generator", lambda: torch.randperm(2, generator=torch.Generator("cuda"))),
            "an integer product": ("not implemented", lambda: device.long() @ device.long()),
            "a third GPU": ("ordinal", lambda: host.to("cuda:2")),
        }
        allowed = {
            "real values": lambda: (device @ device).cpu().numpy().tolist() == [[2, 2], [2, 2]],
            "a host scalar": lambda: (host.sum() * device).is_cuda,
            "a host index": lambda: device[index].is_cuda,
            "a copy": lambda: not host.clone().copy_(device).is_cuda and copy.deepcopy(device).is_cuda,
            "a move leaves its source": lambda: host.cuda().is_cuda and not host.is_cuda and device.cuda() is device,
            "map_location": lambda: not saved_and_loaded(device, map_location="cpu").is_cuda,
            "a device generator": lambda: torch.rand(2, device="cuda", generator=torch.Generator("cuda")).is_cuda,
            "an optimiser made before the move": trains,
            "cuda as the default device": as_the_default,
            "a stream of its own": leaves_the_host_stream,
            "TF32 follows its switch": lambda: convolution_error(True) > 1e-5 > convolution_error(False),
        }
        for name, (words, fault) in faults.items():
            with pytest.raises((RuntimeError, TypeError), match=words):
                fault()
                pytest.fail(f"not caught: {name}")
        assert [name for name, works in allowed.items() if not works()] == []
