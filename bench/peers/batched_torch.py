"""The headline jobs as plain batched PyTorch, on the GPU if there is one."""

import numpy as np

from manyfit.benchmark import workloads
from manyfit.benchmark.tables import Sample
from manyfit.benchmark.workloads import EPOCHS, HIDDEN

from harness import Side
from peers import marquardt, out_of_bag, resamples


def _on_device(*arrays):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return [torch.tensor(np.asarray(array), device=device).double() for array in arrays]


def discriminant(sample: Sample, pooled: bool, chunk: int = 256) -> Side:
    import torch

    standard = (sample.x - sample.x.mean(axis=0)) / sample.x.std(axis=0)
    x, member = _on_device(standard, np.eye(sample.classes)[sample.y].T)
    products = (x[:, :, None] * x[:, None, :]).flatten(1)

    def classify(counts):
        weights = counts[:, None] * member
        count = weights.sum(2, keepdim=True)
        mean = weights @ x / count
        outer = mean[..., None] * mean[..., None, :]
        covariance = (weights @ products / count).view(outer.shape) - outer
        if pooled:
            covariance = (covariance * count[..., None]).sum(1, keepdim=True) / len(x)
        root = torch.linalg.cholesky_ex(covariance).L
        whitened = torch.linalg.solve_triangular(root, (x - mean[:, :, None]).mT, upper=False)
        log_root = root.diagonal(dim1=2, dim2=3).log().sum(2, keepdim=True)
        return (count.log() - log_root - whitened.square().sum(2) / 2).argmax(1).byte().cpu()

    def run(count: int) -> float:
        counts = resamples(sample, count)
        parts = np.split(counts, range(chunk, count, chunk))
        return out_of_bag(
            sample, counts, torch.cat([classify(*_on_device(c)) for c in parts]).numpy()
        )

    return Side(run, least=chunk, most=10**6, tolerance=1e-3)


def levenberg_marquardt(sample: Sample, batch: int = 16) -> Side:
    import torch

    (targets,) = _on_device(workloads.targets(sample))
    outputs = targets.shape[1]

    def forward(params, x):
        first, last = params.split([HIDDEN * x.shape[2], outputs * (HIDDEN + 1)], dim=1)
        last = last.view(len(x), outputs, -1)
        active = torch.cat([(x @ first.view(len(x), HIDDEN, -1).mT).tanh(), x[..., -1:]], dim=2)
        return ((active @ last.mT).tanh() + 1) / 2, active, last

    def epoch(params, damping, x, root):
        output, active, last = forward(params, x)
        slope, residual = root * 2 * output * (1 - output), (root * (output - targets)).flatten(1)
        back = slope[..., None] * last[:, None, :, :-1] * (1 - active[:, :, None, :-1] ** 2)
        blocks = (back, x), (slope.diag_embed(), active)
        jacobian = torch.cat(
            [(a[..., None] * b[:, :, None, None]).flatten(3) for a, b in blocks], 3
        )
        jacobian = jacobian.flatten(1, 2)
        normal, gradient = jacobian.mT @ jacobian, jacobian.mT @ residual[..., None]
        waiting = torch.arange(len(x), device=x.device)
        while len(waiting):
            damped = normal[waiting]
            damped.diagonal(dim1=1, dim2=2).add_(damping[waiting, None])
            step = torch.cholesky_solve(gradient[waiting], torch.linalg.cholesky_ex(damped).L)
            trial = params[waiting] - step[..., 0]
            left = root[waiting] * (forward(trial, x[waiting])[0] - targets)
            better = left.square().sum((1, 2)) < residual[waiting].square().sum(1)
            params[waiting[better]] = trial[better]
            damping[waiting] *= torch.where(better, 0.1, 10.0)
            waiting = waiting[~better & (damping[waiting] <= 1e10)]

    def run(count: int) -> float:
        counts, starts, inputs = marquardt.problems(sample, count)
        weights, params, x, damping = _on_device(counts, starts, list(inputs), np.full(count, 1e-3))
        root = (weights / (len(sample.x) * outputs)).sqrt()[..., None]
        for _ in range(EPOCHS):
            epoch(params, damping, x, root)
        return out_of_bag(sample, counts, marquardt.classes_of(forward(params, x)[0].cpu()))

    return Side(run, batch, batch, 5e-3)
