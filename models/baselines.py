"""The reference models that accompany every result: the majority class, and a tuned logistic regression."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgtune.models.config import DataConfig, TrainingConfig
from dgtune.models.labeled_split import LabeledSplit, load_labeled_split
from dgtune.models.prepared_data import PreparedData, load_prepared_data
from dgtune.models.results import Evaluation, compute_weighted_mean
from dgtune.models.scoring import LogitFunction, get_validation_indices, score_model

# scikit-learn's `alpha`, which is 1 / C, from the strongest penalty to the weakest.
_PENALTIES = tuple(np.logspace(4, -2, 13).tolist())
# The path ends after this many consecutive penalties without an improvement in validation cross-entropy.
_MAX_STEPS_WITHOUT_IMPROVEMENT = 2
_MAX_ITERATIONS = 200
# The training sample has at most this many rows × features × classes, within the bounds on its row count.
_MAX_MULTIPLICATIONS = 200_000_000
_MIN_SAMPLE_LIMIT, _MAX_SAMPLE_LIMIT = 10_000, 100_000
_BATCH_SIZE = 8192
# The logit of a class that has no training row.
_ABSENT_CLASS_LOGIT = -30.0


def evaluate_baseline(name: str, data: DataConfig, training: TrainingConfig, device: torch.device) -> Evaluation:
    """Fit the baseline "majority" or "linear" on a trial's training rows, and score it like a checkpoint at step 0."""
    if name == "majority":
        split = load_labeled_split(data)
        compute_logits = _create_prior_model(split)
    elif name == "linear":
        prepared_data = load_prepared_data(data, training, device)
        split = prepared_data.split
        compute_logits = _create_linear_model(prepared_data, *fit_logistic_regression(prepared_data))
    else:
        raise ValueError(f"name must be 'majority' or 'linear', not {name!r}.")
    validation_logits = list(map(compute_logits, get_validation_indices(split)))
    return score_model(split, validation_logits, compute_logits, calibrate=name == "linear")


def _create_prior_model(split: LabeledSplit) -> LogitFunction:
    return lambda indices: torch.from_numpy(split.prior_logits).repeat(len(indices), 1)


def fit_logistic_regression(data: PreparedData) -> tuple[np.ndarray, np.ndarray]:
    """Return the weight (classes, features) and bias of the penalty with the lowest validation cross-entropy."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    split, train_indices = data.split, _sample_train_indices(data)
    labels = split.labels[train_indices]
    class_count = len(split.classes)
    best_parameters = np.zeros((class_count, math.prod(data.loader.shape)), np.float32), split.prior_logits.astype("f4")
    if len(np.unique(labels)) < 2:
        return best_parameters
    features = data.loader.load_batch(torch.from_numpy(train_indices)).flatten(1).cpu().numpy()
    regression = LogisticRegression(max_iter=_MAX_ITERATIONS, warm_start=True)
    best_index, min_loss = 0, math.inf
    for index, penalty in enumerate(_PENALTIES):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            regression.set_params(alpha=penalty).fit(features, labels)
        parameters = _expand_parameters(class_count, regression.classes_, regression.coef_, regression.intercept_)
        if (loss := _compute_validation_loss(split, _create_linear_model(data, *parameters))) < min_loss:
            best_parameters, best_index, min_loss = parameters, index, loss
        # While the penalty is large for the row count, the model is almost constant and must not end the path.
        elif index - best_index >= _MAX_STEPS_WITHOUT_IMPROVEMENT and 100 * penalty < len(labels):
            break
    return best_parameters


def _sample_train_indices(data: PreparedData) -> np.ndarray:
    """Return all training rows or, above the size limit, the same fraction of each domain's."""
    row_limit = _MAX_MULTIPLICATIONS // (math.prod(data.loader.shape) * len(data.split.classes))
    domain_indices = [split.train_indices for split in data.split.seen.values()]
    fraction = min(max(row_limit, _MIN_SAMPLE_LIMIT), _MAX_SAMPLE_LIMIT) / sum(map(len, domain_indices))
    return np.concatenate([indices[: math.ceil(fraction * len(indices))] for indices in domain_indices])


def _expand_parameters(
    class_count: int, fitted_labels: np.ndarray, coefficients: np.ndarray, intercepts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Convert scikit-learn's parameters to a weight row and a bias for every class."""
    weight = np.zeros((class_count, coefficients.shape[1]), np.float32)
    bias = np.full(class_count, _ABSENT_CLASS_LOGIT, np.float32)
    bias[fitted_labels] = 0
    # For two classes, scikit-learn has only the second one's row.
    rows = fitted_labels[-len(coefficients) :]
    weight[rows], bias[rows] = coefficients, intercepts
    return weight, bias


def _create_linear_model(data: PreparedData, weight: np.ndarray, bias: np.ndarray) -> LogitFunction:
    def compute_logits(indices: np.ndarray) -> Tensor:
        batches = data.loader.iterate_batches(indices, _BATCH_SIZE)
        return torch.from_numpy(np.concatenate([batch.flatten(1).cpu().numpy() @ weight.T + bias for batch in batches]))

    return compute_logits


def _compute_validation_loss(split: LabeledSplit, compute_logits: LogitFunction) -> float:
    losses = (
        float(cross_entropy(compute_logits(indices), torch.from_numpy(split.labels[indices])))
        for indices in get_validation_indices(split)
    )
    loss = compute_weighted_mean(zip(losses, split.validation_weights.values(), strict=True))
    assert loss is not None
    return loss
