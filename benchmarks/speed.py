"""Times training and evaluation on a CPU beside PyTorch, in turns, in one run.

    python benchmarks/speed.py                  a training step at depth 32, batch 128
    python benchmarks/speed.py --reference DIR  the same, also beside another checkout
    python benchmarks/speed.py --all            the blog's network at other sizes, and evaluation
    python benchmarks/speed.py --families       the other ResNets and recipes
    python benchmarks/speed.py --bottlenecks    only the bottlenecks among those
    python benchmarks/speed.py --shapes         `speedrun`, image sizes 28, 48 and 64, greyscale
    python benchmarks/speed.py --imagenets      ResNet-18 and 50 at 128x128

Ours is the real loop: preprocessing, `crop`, the update and the bookkeeping are all in its time.
PyTorch's bfloat16 modes are included if the CPU has the instructions. Each compiled mode takes
minutes to start: `--baselines eager` omits them, and `--rows` selects cases.
"""

import argparse
import dataclasses
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from harness import OURS, REFERENCE, Case, Workload, measure, print_heading, print_row, start_worker
from llvmlite import binding

from lasagne_resnet.config.options import Options

FLOAT32_MODES, BFLOAT16_MODES = ["eager", "compiled"], ["eager-bfloat16", "compiled-bfloat16"]
EVALUATION_IMAGE_COUNT = 10000
ALL = [
    Case(),
    *(Case(depth=depth) for depth in (20, 56, 110)),
    *(Case(batch=batch) for batch in (32, 50, 100, 256)),
    Case(threads=1),
    *(Case(batch=batch, evaluate=True) for batch in (100, 250)),
]
FAMILIES = [
    Case(family=Options("blog-bottleneck")),
    Case(family=Options("blog-bottleneck-half")),
    Case(29, family=Options("he", block="bottleneck")),
    Case(family=Options("he", order="preact")),
    Case(29, family=Options("he", block="bottleneck", order="preact")),
    Case(family=Options("he", se="branch")),
    Case(29, family=Options("he", block="bottleneck", order="preact", se="branch")),
    Case(family=Options("oygard", order="extra-bn")),
    Case(batch=32, family=Options("keras")),
    Case(family=Options("kan", se="shortcut")),
    Case(family=Options("fast")),
]
SUITES = {
    "all": ALL,
    "families": FAMILIES,
    "bottlenecks": [case for case in FAMILIES if case.config.network.block == "bottleneck"],
    "shapes": [
        Case(8, 500, family=Options("speedrun")),
        *(Case(image_size=size) for size in (28, 48, 64)),
        Case(image_size=28, channels=1),
    ],
    "imagenets": [Case(depth, 32, imagenet=True, image_size=128) for depth in (18, 50)],
}


def build_trainer(case: Case) -> Any:
    from lasagne_resnet import load_dataset, load_model
    from lasagne_resnet.backends.choice import choose_backend, limit_blas_threads
    from lasagne_resnet.nn.builder import get_network_builder
    from lasagne_resnet.training.trainer import Trainer

    backend = choose_backend(case.backend, case.threads, case.precision)
    limit_blas_threads(backend)
    dataset = load_dataset("cifar10" if case.weights else "shapes")
    config = case.config._replace(warm_up_until_accuracy=0.0)
    dataset = dataset._replace(
        train_images=np.resize(dataset.train_images, (config.image_count, *case.image_shape)),
        train_labels=np.resize(dataset.train_labels, config.image_count),
    )
    if case.weights or case.imagenet:  # as late in a run; wide networks would diverge
        config = config._replace(rate=0.001)
    trainer = Trainer(config, dataset, get_network_builder(config.network), backend)
    if case.weights:
        for param, trained in zip(trainer.model.params, load_model(case.weights, backend).params):
            param.set_value(trained.get_value())
    return trainer


def _create_reference_workload(case: Case) -> Workload:
    script = Path(__file__).with_name("reference_worker.py")
    arguments = map(str, (script, case.reference, case.depth, case.batch, case.threads))
    process: Any = subprocess.Popen(
        [sys.executable, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def train(step_count: int) -> None:
        print(step_count, file=process.stdin, flush=True)
        if not process.stdout.readline():
            raise RuntimeError(f"the checkout in {case.reference} exited with {process.wait()}")

    return train


def create_workload(name: str, case: Case) -> Workload:
    """It takes a number of steps, or evaluates a number of batches."""
    if name == REFERENCE:
        return _create_reference_workload(case)
    if name != OURS:
        import torch_baseline

        if name in BFLOAT16_MODES:
            name, case = name.removesuffix("-bfloat16"), case._replace(precision="bfloat16")
        if case.evaluate:
            return torch_baseline.create_evaluation(case, name)
        return torch_baseline.create_training(case, name)
    trainer = build_trainer(case)
    if case.evaluate:
        return lambda count: trainer.model.predict(trainer.X_train[: count * case.batch])

    def train(step_count: int) -> None:
        trainer.progress = trainer.progress._replace(steps=0)  # never reach the end of the epoch
        trainer.train(step_count)

    return train


def describe_case(case: Case) -> str:
    if case.family != Options():
        options = dataclasses.replace(case.family, depth=case.depth)
        return f"`{' '.join(options.format_arguments(with_seed=False))}`"
    work = f"evaluate {EVALUATION_IMAGE_COUNT:,} images, PyTorch at" if case.evaluate else "step,"
    threads = f"{case.threads} thread{'s' * (case.threads > 1)}"
    weights = ", trained weights" * bool(case.weights)
    images = ", {}x{}x{} images".format(*case.image_shape) * (case.image_shape != (3, 32, 32))
    network = f"ImageNet ResNet-{case.depth}" if case.imagenet else f"depth {case.depth}"
    return f"{work} batch {case.batch}, {network}, {threads}{weights}{images}"


def _start_workers(cases: list[Case], names: list[str]) -> list[dict[str, Any]]:
    """Compiling is serial, so the workers of several cases start at once."""
    with ThreadPoolExecutor(len(cases) * len(names)) as pool:
        futures = [
            {name: pool.submit(start_worker, create_workload, name, case) for name in names}
            for case in cases
        ]
    return [{name: future.result() for name, future in row.items()} for row in futures]


def _measure_case(case: Case, workers: dict[str, Any], round_count: int) -> dict[str, float]:
    if case.evaluate:
        count = EVALUATION_IMAGE_COUNT // case.batch
        times = measure(workers, count, min(round_count, 3))
        return {name: count * seconds for name, seconds in times.items()}
    work = case.depth * case.batch * case.image_size**2 * case.config.network.widen**2
    return measure(workers, min(max(round(6 * 32**3 * 128 / work), 1), 24), round_count)


def add_case_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("depth", "batch", "threads", "image_size", "channels"):
        parser.add_argument("--" + name.replace("_", "-"), type=int, default=getattr(Case(), name))
    parser.add_argument("--recipe", type=Options, default=Options(), dest="family", metavar="NAME")
    parser.add_argument("--imagenet", action="store_true", help="the ImageNet ResNet of --depth")


def parse_case(args: argparse.Namespace) -> Case:
    return Case(**{name: value for name, value in vars(args).items() if name in Case._fields})


def main() -> None:
    features = binding.get_host_cpu_features()
    has_bfloat16 = any(features.get(name) for name in ("avx512bf16", "amx-bf16", "bf16"))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for suite in SUITES:
        parser.add_argument("--" + suite, action="store_true")
    parser.add_argument("--rows", type=int, nargs="+", help="indices of the cases to run, from 0")
    add_case_arguments(parser)
    parser.add_argument("--evaluate", action="store_true")
    parser.add_argument("--weights", help="trained weights to step from; needs CIFAR-10")
    parser.add_argument("--reference", metavar="DIR", help="a checkout, from 92a632d on")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--jobs", type=int, default=2, help="cases that compile at once")
    parser.add_argument(
        "--baselines",
        nargs="*",
        choices=FLOAT32_MODES + BFLOAT16_MODES,
        default=FLOAT32_MODES + BFLOAT16_MODES * has_bfloat16,
    )
    args = parser.parse_args()
    cases = [case for name, suite in SUITES.items() if getattr(args, name) for case in suite]
    cases += [Case(weights=args.weights)] * bool(args.all and args.weights)
    cases = [cases[row] for row in args.rows or range(len(cases))] if cases else [parse_case(args)]
    base_case = Case(args.depth, args.batch, args.threads, reference=args.reference)
    if args.reference and cases != [base_case]:
        parser.error("--reference takes only --depth, --batch and --threads for its case")

    names = [OURS, *args.baselines, *[REFERENCE] * bool(args.reference)]
    ratios = {
        "ratio, float32": [name for name in names if name in FLOAT32_MODES],
        "ratio, any precision": args.baselines * any(name in BFLOAT16_MODES for name in names),
        "ratio, reference": [REFERENCE] * bool(args.reference),
    }
    ratios = {title: baselines for title, baselines in ratios.items() if baselines}
    titles = [f"{'PyTorch ' * (name in args.baselines)}{name}, s" for name in names]
    print_heading("work", *titles, *ratios)
    for start in range(0, len(cases), args.jobs):
        started_cases = cases[start : start + args.jobs]
        for case, workers in zip(started_cases, _start_workers(started_cases, names)):
            times = _measure_case(case, workers, args.rounds)
            speedups = (min(map(times.get, group)) / times[OURS] for group in ratios.values())
            cells = [*(f"{t:.3f}" for t in times.values()), *(f"{r:.2f}x" for r in speedups)]
            print_row([describe_case(case), *cells])


if __name__ == "__main__":
    main()
