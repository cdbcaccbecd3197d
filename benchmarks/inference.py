"""Times `predict_proba` beside ONNX Runtime on the exported model, in turns, in one run.

python benchmarks/inference.py [--batches 1 8 32 200]
python benchmarks/inference.py --weights timm/resnet18.a1_in1k --batches 1 32
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import OURS, Case, Workload, measure, print_heading, print_row, start_worker

import lasagne_resnet

ONNX_RUNTIME = "ONNX Runtime"
IMAGES_PER_ROUND = 400  # of 32x32; fewer of larger ones


def create_workload(name: str, case: Case, onnx_path: Path) -> Workload:
    images = np.random.default_rng(0).random((case.batch, *case.image_shape), np.float32)
    if name == OURS:
        backend = lasagne_resnet.choose_backend(case.backend, case.threads)
        model = lasagne_resnet.load_model(case.weights, backend)
        return lambda count: [model.predict_proba(images) for _ in range(count)]
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = case.threads
    session = onnxruntime.InferenceSession(onnx_path, options, providers=["CPUExecutionProvider"])
    return lambda count: [session.run(None, {"images": images}) for _ in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 32, 200])
    parser.add_argument("--threads", type=int, default=Case().threads)
    parser.add_argument("--weights", default="blog-32")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    print_heading("batch", "ours, ms per image", f"{ONNX_RUNTIME}, ms per image", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        onnx_path = Path(directory, "model.onnx")
        model = lasagne_resnet.load_model(args.weights, "numba")
        lasagne_resnet.export_onnx(model, onnx_path)
        channels, size, _ = model.mean.shape
        for batch in args.batches:
            case = Case(batch=batch, threads=args.threads, weights=args.weights)
            case = case._replace(image_size=size, channels=channels)
            names = OURS, ONNX_RUNTIME
            workers = {name: start_worker(create_workload, name, case, onnx_path) for name in names}
            times = measure(
                workers, max(IMAGES_PER_ROUND * 32 // size // (batch + 3), 2), args.rounds
            )
            cells = [f"{1e3 * seconds / batch:.3f}" for seconds in times.values()]
            print_row([str(batch), *cells, f"{times[ONNX_RUNTIME] / times[OURS]:.2f}x"])


if __name__ == "__main__":
    main()
