"""The same networks and step in PyTorch. Its batches are ready-made tensors, on its device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from lasagne_resnet.config.architecture import BOTTLENECK_WIDTHS, Architecture

NEWTON_SCHULZ = 3.4445, -4.7750, 2.0315  # as in nn/updates.py, which would import Theano


def build_conv(
    net: Architecture, inputs: int, outputs: int, size: int, stride: int = 1
) -> list[Any]:
    keras = net.style == "keras"
    if keras and (size, stride) == (3, 2):
        return [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(inputs, outputs, 3, 2)]
    return [nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=keras)]


def build_norm(net: Architecture, channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, eps={"keras": 1e-3, "pytorch": 1e-5}.get(net.style, 1e-4))


class Excite(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        narrow = max(1, channels // 16)
        layers = nn.Linear(channels, narrow), nn.ReLU(), nn.Linear(narrow, channels), nn.Sigmoid()
        self.gate = nn.Sequential(*layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * self.gate(x.mean((2, 3)))[:, :, None, None]


class Unit(nn.Module):
    """`convolutions` has the outputs and filter size of each in the branch."""

    def __init__(
        self, net: Architecture, inputs: int, convolutions: Any, stride: int, first: bool
    ) -> None:
        super().__init__()
        preact, outputs = net.order == "preact", convolutions[-1][0]
        before = [build_norm(net, inputs), nn.ReLU(inplace=True)] if preact and not first else []
        branch, channels = [], inputs
        strided_index = int((net.style, net.block) == ("pytorch", "bottleneck"))
        for index, (width, size) in enumerate(convolutions):
            branch += build_conv(
                net, channels, width, size, stride if index == strided_index else 1
            )
            branch += [build_norm(net, width), nn.ReLU(inplace=True)]
            channels = width
        branch = branch[: -2 if preact else -1] + [Excite(outputs)] * (net.se == "branch")
        self.projects = (inputs != outputs or stride > 1) and net.shortcut == "B"
        self.padding = (outputs - inputs) // 2 if net.shortcut == "A" else 0
        self.stride, self.adds, shortcut = stride, net.shortcut != "none", []
        if self.projects:
            shortcut = build_conv(net, inputs, outputs, 1, stride)
            shortcut += [build_norm(net, outputs)] * (not preact and net.style != "keras")
        shortcut += [Excite(outputs)] * (net.se == "shortcut")
        after = [build_norm(net, outputs)] * (net.order == "extra-bn") + [nn.ReLU(inplace=True)]
        self.before, self.branch = nn.Sequential(*before), nn.Sequential(*branch)
        self.shortcut, self.after = nn.Sequential(*shortcut), nn.Sequential(*after * (not preact))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        activated = self.before(x)
        branch = self.branch(activated)
        if self.padding:
            x = F.pad(x[:, :, :: self.stride, :: self.stride], (0, 0, 0, 0, *[self.padding] * 2))
        if self.adds:
            branch = branch + self.shortcut(activated if self.projects else x)
        return self.after(branch)


def build_resnet(net: Architecture, channel_count: int = 3) -> nn.Module:
    inner, expansion = BOTTLENECK_WIDTHS[net.width]
    if net.layout == "imagenet":
        channels = inner = 64
        stem, pooling = build_conv(net, channel_count, 64, 7, 2), [nn.MaxPool2d(3, 2, 1)]
    else:
        channels, stem, pooling = 16, build_conv(net, channel_count, 16, 3), []
    layers = [*stem, build_norm(net, channels), nn.ReLU(inplace=True), *pooling]
    for stage, blocks in enumerate(net.get_stage_sizes()):
        width = inner * 2**stage
        narrow = [(width, 1), (width, 3), (width * expansion, 1)]
        convolutions = [(width, 3), (width, 3)] if net.block == "basic" else narrow
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            layers.append(Unit(net, channels, convolutions, stride, first=stage == block == 0))
            channels = convolutions[-1][0]
    layers += [build_norm(net, channels), nn.ReLU(inplace=True)] * (net.order == "preact")
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10))


class Residual(nn.Sequential):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


def build_shallow_resnet(net: Architecture, channel_count: int) -> nn.Module:
    """The whitening filters and gamma are not trained."""
    channels = 24
    stem = nn.Conv2d(channel_count, channels, 2, bias=False).requires_grad_(False)
    layers = [nn.ReplicationPad2d((0, 1, 0, 1)), stem, nn.ReLU(inplace=True)]
    for stage, blocks in enumerate(net.get_stage_sizes()):
        width = net.widen * 16 * 2**stage
        norms = [build_norm(net, width) for _ in range(1 + blocks)]
        layers += [*build_conv(net, channels, width, 3), nn.MaxPool2d(2), norms[0]]
        for norm in norms[1:]:
            layers += [nn.ReLU(inplace=True), Residual(*build_conv(net, width, width, 3), norm)]
        layers.append(nn.ReLU(inplace=True))
        for norm in norms:
            norm.weight.requires_grad_(False)
        channels = width
    head = nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(channels, 10, bias=False)
    return nn.Sequential(*layers, *head)


class Muon(torch.optim.Optimizer):
    """The rule of `lasagne_resnet.muon`, for filters."""

    def __init__(self, filters: list[Any], config: Any) -> None:
        super().__init__(filters, {})
        self.config, self.velocities = config, {W: torch.zeros_like(W) for W in filters}

    @torch.no_grad()
    def step(self, closure: None = None) -> None:
        (a, b, c), momentum = NEWTON_SCHULZ, self.config.filter_momentum
        for W, velocity in self.velocities.items():
            velocity.mul_(momentum).add_(W.grad)
            step = W.grad.add(velocity, alpha=momentum).permute(0, 2, 3, 1)  # as it lies in memory
            X = step.flatten(1) / (step.norm() + 1e-7)
            for _ in range(self.config.newton_schulz_iterations):
                A = X @ X.T
                X = torch.addmm(X, torch.addmm(A, A, A, beta=b, alpha=c), X, beta=a)
            W.mul_(len(W) ** 0.5 / W.norm())
            W.sub_(X.reshape(step.shape).permute(0, 3, 1, 2), alpha=self.config.rate)


def _create_optimisers(case: Any, network: nn.Module) -> list[Any]:
    params = [param for param in network.parameters() if param.requires_grad]
    if case.config.optimiser == "adam":
        return [torch.optim.Adam(params, eps=1e-7, weight_decay=2e-4, fused=True)]
    implementation = {"fused": True} if case.on_gpu else {"foreach": True}
    uses_muon = case.config.optimiser == "muon"
    others = [param for param in params if not uses_muon or param.ndim != 4]
    sgd = torch.optim.SGD(
        others, 0.01, 0.9, weight_decay=2e-4, nesterov=uses_muon, **implementation
    )
    return [sgd, Muon([p for p in params if p.ndim == 4], case.config)] if uses_muon else [sgd]


def _create_network_and_images(case: Any, mode: str) -> tuple[nn.Module, torch.Tensor]:
    torch.set_num_threads(case.threads)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = case.precision == "tf32"
    layout = torch.contiguous_format if mode == "channels first" else torch.channels_last
    placement = {"device": "cuda" if case.on_gpu else "cpu", "memory_format": layout}
    build = build_shallow_resnet if case.config.network.layout == "shallow" else build_resnet
    network = build(case.config.network, case.channels)
    return network.to(**placement), torch.randn(case.batch, *case.image_shape).to(**placement)


def _use_precision(case: Any) -> Any:
    device_type = "cuda" if case.on_gpu else "cpu"
    return torch.autocast(device_type, torch.bfloat16, enabled=case.precision == "bfloat16")


def create_training(case: Any, mode: str) -> Callable[[int], None]:
    network, x = _create_network_and_images(case, mode)
    y = torch.randint(10, (case.batch,), device=x.device)
    optimisers, label_smoothing = _create_optimisers(case, network), case.config.label_smoothing

    def compute_loss(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        with _use_precision(case):
            return F.cross_entropy(network(x), y, label_smoothing=label_smoothing)

    if mode == "compiled":  # reduce-overhead replays CUDA graphs
        compute_loss = torch.compile(compute_loss, mode="reduce-overhead" if case.on_gpu else None)

    def train(step_count: int) -> None:
        for _ in range(step_count):
            compute_loss(x, y).backward()
            for optimiser in optimisers:
                optimiser.step()
                optimiser.zero_grad()
        if case.on_gpu:
            torch.cuda.synchronize()

    return train


def create_evaluation(case: Any, mode: str) -> Callable[[int], None]:
    network, x = _create_network_and_images(case, mode)
    forward = network.eval()
    if mode == "compiled":  # freezing folds batch norm into the filters, and packs them once
        forward = torch.compile(network, options={"freezing": True})

    @torch.no_grad()
    def evaluate(batch_count: int) -> None:
        with _use_precision(case):
            for _ in range(batch_count):
                forward(x).argmax(1)

    return evaluate


def create_operation(name: str, shape: tuple[int, ...], mode: str, on_gpu: bool) -> Any:
    """Batch norm or max-pooling, forward and backward. On a GPU, batch norm is cuDNN's."""
    layout = torch.contiguous_format if mode == "channels first" else torch.channels_last
    device = "cuda" if on_gpu else "cpu"
    layer = (nn.BatchNorm2d(shape[1]) if name == "batch norm" else nn.MaxPool2d(2)).to(device)
    x = torch.randn(shape).to(device, memory_format=layout).requires_grad_()
    gradient = torch.randn_like(layer(x))

    def run(count: int) -> None:
        for _ in range(count):
            torch.autograd.grad(layer(x), x, gradient)
        if on_gpu:
            torch.cuda.synchronize()

    return run


def compute_float64_step(
    net: Architecture, weights: list[np.ndarray], X: np.ndarray, y: np.ndarray
) -> list[Any]:
    """The loss, probabilities and gradients, for trainable weights in Lasagne's order and form."""
    network = build_resnet(net).double()
    params = []
    for layer in network.modules():
        layer_params = list(layer.parameters(recurse=False))
        params += (
            layer_params[::-1] if isinstance(layer, nn.BatchNorm2d) else layer_params
        )  # beta comes first
    for param, value in zip(params, weights, strict=True):
        param.data = torch.tensor(value.T if value.ndim == 2 else value).double()
    logits = network(torch.tensor(X).double())
    loss = F.cross_entropy(logits, torch.tensor(y).long())
    gradients = [g.T if g.ndim == 2 else g for g in torch.autograd.grad(loss, params)]
    return [value.detach().numpy() for value in (loss, logits.softmax(1), *gradients)]
