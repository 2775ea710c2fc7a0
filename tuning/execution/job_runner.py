"""Running one job on a device, from evaluation to evaluation. It does not import Ray."""

import io
import pickle
import time
import zipfile
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import torch

from dgtune.models.results import Evaluation, Variant
from dgtune.models.soup import evaluate_soup
from dgtune.models.trainer import Trainer
from dgtune.search.jobs import Ingredient, Job
from dgtune.store.records import EvaluationEvent
from dgtune.store.storage import Storage
from dgtune.utils.files import compute_checksum

_file_writer = ThreadPoolExecutor(1)


class JobRunner:
    def __init__(self, job: Job, storage: Storage, device: torch.device, worker_name: str) -> None:
        self._job, self._storage, self._device, self._worker_name = job, storage, device, worker_name
        self._trainer: Trainer | None = None
        self._pending_writes: list[Future[None]] = []

    def run_to_next_evaluation(self) -> EvaluationEvent:
        """Train to the first evaluation step that the record lacks. Its weights are stored before this returns."""
        start_time = time.perf_counter()
        step, evaluations = self._evaluate_soup() if self._job.ingredients else self._train()
        while self._pending_writes:
            self._pending_writes.pop().result()
        return EvaluationEvent(step, evaluations, time.time(), time.perf_counter() - start_time, self._worker_name)

    def _train(self) -> tuple[int, list[Evaluation]]:
        job = self._job
        if self._trainer is None:
            self._trainer = self._restore_trainer()
        elif not self._storage.get_write_delay(job.files.state):
            # Saved at the start of the next call, when the controller has the last result. If an object store's rate
            # limit would delay it, the previous state is less than a second old and is kept.
            torch.save(self._trainer.state_dict(), state := io.BytesIO())
            self._write(job.files.state, state.getbuffer())
        trainer, checksums = self._trainer, dict[Variant, str]()
        for step in job.spec.training.get_evaluation_steps():
            if trainer.step < step <= job.last_step:
                trainer.train_until(step)
                for variant in trainer.networks if job.key.left_out is None else ():
                    weights = trainer.serialize_weights(variant)
                    checksums[variant] = compute_checksum(weights)
                    self._write(job.files.get_weights_file(step, variant), weights)
                if step > job.recorded_step:
                    break
        evaluations = trainer.evaluate() if trainer.step > job.recorded_step else []
        for evaluation in evaluations:
            evaluation.weights_checksum = checksums.get(evaluation.validation.variant)
        return trainer.step, evaluations

    def _restore_trainer(self) -> Trainer:
        """Without an intact state at or before `recorded_step`, training starts again and gives the same weights."""
        job, state = self._job, None
        trainer = Trainer(job.spec, self._device)
        if job.recorded_step and (content := self._storage.read(job.files.state)):
            with suppress(RuntimeError, OSError, EOFError, pickle.PickleError, zipfile.BadZipFile):
                # torch.load does not verify the archive's checksums.
                if zipfile.ZipFile(io.BytesIO(content)).testzip() is None:
                    state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        if state is not None and state["step"] <= job.recorded_step:
            trainer.load_state_dict(state)
        return trainer

    def _evaluate_soup(self) -> tuple[int, list[Evaluation]]:
        job = self._job
        evaluation, weights = evaluate_soup(job.spec, map(self._load_ingredient, job.ingredients), self._device)
        evaluation.weights_checksum = compute_checksum(weights)
        self._write(job.files.get_weights_file(job.last_step, "soup"), weights)
        return job.last_step, [evaluation]

    def _load_ingredient(self, ingredient: Ingredient) -> bytes:
        weights = self._storage.read(ingredient.weights_file)
        if weights is not None and compute_checksum(weights) == ingredient.weights_checksum:
            return weights
        trainer = Trainer(ingredient.spec, self._device)
        trainer.train_until(ingredient.step)
        return trainer.serialize_weights("plain")

    def _write(self, name: str, content: bytes | memoryview) -> None:
        self._pending_writes.append(_file_writer.submit(self._storage.write, name, content, durable=False))
