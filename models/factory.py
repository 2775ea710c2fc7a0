"""The one model builder, for training, export and the cost estimate."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor, nn

from dgtune.data.batches import Normalization
from dgtune.data.decode import ImagePreprocessing
from dgtune.models.algorithms import ALGORITHMS, Algorithm, Sizes
from dgtune.models.backbones import create_backbone, has_pretrained_weights, is_timm_backbone
from dgtune.models.built_in_backbones import FEATURE_WIDTH, FlattenPixels
from dgtune.models.config import HEAD_HYPERPARAMETER, TrainingConfig, TrialSpec
from dgtune.models.cuda_graphs import CudaGraphRunner, supports_cuda_graphs
from dgtune.models.hyperparameters import CommonHyperparameters, Value
from dgtune.models.model_config import ModelConfig
from dgtune.models.network import HEADS, Featurizer, Network, get_feature_width, uses_bfloat16
from dgtune.models.serialization import load_weights

_create_cached_backbone = lru_cache(maxsize=1)(create_backbone)


def create_hyperparameters(algorithm_name: str, values: Mapping[str, Value]) -> CommonHyperparameters:
    """Create the algorithm's hyperparameters. `HEAD_HYPERPARAMETER` is dropped unless the algorithm declares it."""
    hyperparameters_type = ALGORITHMS[algorithm_name].Hyperparameters
    if HEAD_HYPERPARAMETER not in hyperparameters_type.get_fields():
        values = {name: value for name, value in values.items() if name != HEAD_HYPERPARAMETER}
    return hyperparameters_type.from_values(values)


def get_searched_head(spec: TrialSpec) -> Value | None:
    """Return "linear" or "mlp" for a trial of the small-data search space, and None for any other."""
    is_mlp = spec.training.freeze or spec.training.backbone == "mlp"
    head = spec.hyperparameters.get(HEAD_HYPERPARAMETER)
    return head if is_mlp and head in ("linear", "mlp") else None


def create_algorithm(
    spec: TrialSpec,
    config: ModelConfig,
    input_shape: tuple[int, ...],
    device: torch.device,
    load_pretrained: bool = True,
) -> tuple[Algorithm, Network]:
    """Seed PyTorch, and create a trial's algorithm on `device` and the network that it trains.

    `input_shape` is that of the trained part, so it is (feature_width,) if the backbone is frozen.
    """
    training, hyperparameters = spec.training, create_hyperparameters(spec.algorithm, spec.hyperparameters)
    is_pretrained = not config.frozen and has_pretrained_weights(config.backbone, training.weights)
    torch.manual_seed(spec.seed)
    if is_pretrained and load_pretrained and not config.linear_featurizer:
        backbone = _load_pretrained_backbone(config.backbone, input_shape, training.weights)
    else:
        backbone = _create_untrained_backbone(config, input_shape)
    sizes = Sizes(get_feature_width(backbone, input_shape), len(config.classes), len(spec.data.seen_domains))
    dropout, drops_inputs = hyperparameters.resnet_dropout, get_searched_head(spec) is not None
    featurizer = Featurizer(
        backbone,
        dropout=0.0 if drops_inputs else dropout,
        bfloat16=uses_bfloat16(training.precision, device),
        input_dropout=dropout if drops_inputs else 0.0,
        freeze_batch_norm=is_pretrained,
    )
    with torch.random.fork_rng(devices=[], enabled=spec.head_seed is not None):
        if spec.head_seed is not None:
            torch.default_generator.manual_seed(spec.head_seed)
        classifier = HEADS[config.head](sizes.features, sizes.classes)
    algorithm = ALGORITHMS[spec.algorithm](featurizer, classifier, sizes, hyperparameters)
    is_cuda = device.type == "cuda"
    # CUDA has no channels-last group norm kernel.
    memory_format = torch.contiguous_format if is_cuda and config.backbone == "cnn" else torch.channels_last
    algorithm.to(device, memory_format=memory_format)  # type: ignore[call-overload]
    if is_cuda and algorithm.supports_cuda_graphs and supports_cuda_graphs(featurizer, training):
        featurizer.cuda_graph_runner = CudaGraphRunner(backbone, memory_format)
    return algorithm, Network(featurizer, algorithm.classifier)


def _load_pretrained_backbone(name: str, input_shape: tuple[int, ...], weights: str | None) -> nn.Module:
    # The random state is restored, so that a cache hit and a cache miss give the same trial.
    with torch.random.fork_rng(devices=[]):
        if is_timm_backbone(name):
            return copy.deepcopy(_create_cached_backbone(name, input_shape, weights))
        return create_backbone(name, input_shape, weights)


def _create_untrained_backbone(config: ModelConfig, input_shape: tuple[int, ...]) -> nn.Module:
    if not config.linear_featurizer:
        return create_backbone("mlp" if config.frozen else config.backbone, input_shape, pretrained=False)
    input_width = math.prod(input_shape)
    # The width must not limit the rank of the map from inputs to logits.
    output_width = max(FEATURE_WIDTH, min(input_width, len(config.classes)))
    return nn.Sequential(FlattenPixels(), nn.Linear(input_width, output_width))


class Normalize(nn.Module):
    def __init__(self, normalization: Normalization, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        shape = (-1, 1, 1) if len(input_shape) == 3 else (-1,)
        self.mean = nn.Buffer(torch.tensor(normalization.mean).view(shape))
        self.std = nn.Buffer(torch.tensor(normalization.std).view(shape))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.std


class DeployableModel(nn.Module):
    """Maps pixels in [0, 1], raw features or an encoded table to uncalibrated logits.

    It is created untrained, except for `frozen_backbone`. The attribute names are keys of stored state dicts.
    """

    def __init__(self, config: ModelConfig, frozen_backbone: nn.Module | None = None) -> None:
        super().__init__()
        self.config, shape = config, config.input_shape
        self.scale = Normalize(Normalization(config.mean, config.std), shape)
        self.frozen: nn.Module = nn.Identity()
        if config.frozen:
            self.frozen = frozen_backbone or create_backbone(config.backbone, shape, pretrained=False)
            shape = (get_feature_width(self.frozen, shape),)
        if config.feature_normalization is not None:
            self.frozen = nn.Sequential(self.frozen, Normalize(config.feature_normalization, shape))
        backbone = _create_untrained_backbone(config, shape)
        classifier = HEADS[config.head](get_feature_width(backbone, shape), len(config.classes))
        self.network = Network(Featurizer(backbone), classifier)
        self.eval()

    def extract_features(self, inputs: Tensor) -> Tensor:
        return self.network.featurizer(self.frozen(self.scale(inputs)))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.classifier(self.extract_features(inputs))


def assemble_model(content: bytes, training: TrainingConfig, inverse_temperature: float = 1.0) -> DeployableModel:
    """Create a model from a trial's serialized weights and, if it is frozen, the pretrained backbone."""
    state, config = load_weights(content)
    config = replace(config, inverse_temperature=inverse_temperature)
    if config.image_preprocessing is None and training.image_size is not None:
        # Format-1 weights do not record it.
        config = replace(config, image_preprocessing=ImagePreprocessing(training.image_size))
    frozen_backbone = create_backbone(config.backbone, config.input_shape, training.weights) if config.frozen else None
    model = DeployableModel(config, frozen_backbone)
    model.network.load_state_dict(state)
    return model
