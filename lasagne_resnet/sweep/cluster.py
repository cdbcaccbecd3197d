"""Trains a sweep's runs on a Dask cluster that shares no disk with this machine.

A run is divided into segments of a few minutes. Each is a task that takes the results file and
returns it, so a worker that dies loses one segment, which Dask reschedules.
"""

import dataclasses
import logging
import threading
import time

from ..config.options import Settings
from ..errors import ResNetError
from ..serialization.records import Results
from ..serialization.results import parse_results, write_results
from ..serialization.run_files import describe_sources, load_checkpoint, lock_run_file
from ..training.events import RunPlanned
from .plan import SweepRun
from .worker import LogMessage, WorkerCrashError, WorkerEvent, WorkerEventHandler

try:
    import distributed
except ImportError:
    raise ResNetError("--scheduler requires Dask: `pip install distributed`") from None

from .segment import SegmentResult, request_stop, train_segment

SEGMENT_DURATION_SECONDS = 300
CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.1
MAX_ATTEMPT_COUNT = 3  # consecutive crashes of the training process with no epoch saved


def _get_segment_end(run: SweepRun, saved: Results | None) -> int:
    """The first segment is one epoch, whose duration determines the length of the next."""
    history = saved.history if saved else []
    epoch_count = max(1, int(SEGMENT_DURATION_SECONDS / history[-1].seconds)) if history else 1
    return min(run.config.get_epoch_end(len(history) + epoch_count - 1), run.stop_step)


def _save_segment(run: SweepRun, content: bytes) -> Results:
    results = parse_results(content, f"the worker's copy of {run.path}")
    if not results.model.matches_fingerprint(run.fingerprint):
        raise ResNetError("the worker's network differs from this machine's: install the same code")
    # The worker's paths were relative to its temporary directory.
    results = results._replace(sources=describe_sources(run.options, run.path))
    write_results(run.path, results)
    return results


class ClusterRunner:
    job_count = 256  # threads here, which only wait: Dask decides how many runs train at once

    def __init__(self, settings: Settings, scheduler_address: str) -> None:
        if settings.keep_every:
            raise ResNetError(
                "--keep-every needs a local sweep: a cluster returns only the last save"
            )
        self.settings = settings
        logging.getLogger("distributed.client").disabled = True  # it repeats our errors at length
        try:
            self.client = distributed.Client(
                scheduler_address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise ResNetError(f"no Dask scheduler at {scheduler_address}: {error}") from None
        worker_count = len(self.client.nthreads())
        self.location = f"on {scheduler_address}, which has {worker_count} workers so far"

    def _run_segment(
        self, run: SweepRun, saved: Results | None, stop_requested: threading.Event
    ) -> SegmentResult:
        """On a stop request, wait for a started task to save, and cancel a queued one."""
        settings = dataclasses.replace(self.settings, stop_after=_get_segment_end(run, saved))
        content = run.path.read_bytes() if saved else None
        priority = saved.progress.steps if saved else 0  # finish the runs that have started
        try:
            future = self.client.submit(
                train_segment, run, settings, content, pure=False, priority=priority
            )
            while not future.done():
                if stop_requested.is_set():
                    replies = self.client.run(request_stop, future.key, on_error="ignore")
                    if not any(replies.values()):
                        future.cancel()
                        return SegmentResult(None, [], None)
                time.sleep(POLL_INTERVAL_SECONDS)
            return future.result()
        except Exception as error:  # anything that Dask or a worker's interpreter raised
            raise ResNetError(f"the cluster failed: {type(error).__name__}: {error}") from None

    def train(
        self, run: SweepRun, on_event: WorkerEventHandler, stop_requested: threading.Event
    ) -> None:
        crash_count = 0
        reported_events: list[WorkerEvent] = []  # every segment repeats these
        with lock_run_file(run.path):
            saved = load_checkpoint(run.path, run.options, run.config)
            while not stop_requested.is_set() and not (saved and saved.has_reached(run.stop_step)):
                content, events, error = self._run_segment(run, saved, stop_requested)
                if content and (not saved or content != run.path.read_bytes()):
                    saved, crash_count = _save_segment(run, content), 0
                for event in events:
                    if event not in reported_events:
                        on_event(event)
                        reported_events += [event] * isinstance(event, RunPlanned | LogMessage)
                if error:
                    crash_count += 1
                    if not isinstance(error, WorkerCrashError) or crash_count == MAX_ATTEMPT_COUNT:
                        raise error
                    on_event(LogMessage(f"{error}; retrying from the last save"))

    def close(self) -> None:
        self.client.close()
