"""The algorithms' updates, compared with reference results and with a NumPy implementation."""

import json
from itertools import cycle

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import norm
from torch import nn

from dgtune.models.algorithms import ALGORITHMS, PAPER_ALGORITHMS, Sizes
from dgtune.models.algorithms.eqrm import compute_kde_quantile
from dgtune.models.algorithms.self_reg import sample_partners
from dgtune.models.network import HEADS

STOCHASTIC_ALGORITHMS = ("Mixup", "SagNet", "MLDG", "SelfReg", "CausIRL_CORAL", "CausIRL_MMD")
LEARNING_RATE = 0.02
NETWORK_LAYERS = ("featurizer", "classifier")


def to_tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def load_layer(layer, weight, bias):
    layer.load_state_dict({"weight": to_tensor(weight), "bias": to_tensor(bias)})


def create_algorithm(name, values, width=9):
    torch.manual_seed(0)
    algorithm_class = ALGORITHMS[name]
    featurizer, classifier = nn.Sequential(nn.Linear(5, width), nn.Tanh()), HEADS[algorithm_class.head](width, 3)
    hyperparameters = algorithm_class.Hyperparameters.from_values(values)
    return algorithm_class(featurizer, classifier, Sizes(width, 3, 3), hyperparameters).double()


@pytest.mark.parametrize("name", [name for name in ALGORITHMS.built_in if name not in STOCHASTIC_ALGORITHMS])
def test_matches_the_reference_updates(shared, name):
    case = json.loads((shared / "reference/algorithms.json").read_text())
    results_name = "algorithms.json" if name in PAPER_ALGORITHMS else "algorithms-domainbed.json"
    expected = json.loads((shared / "reference" / results_name).read_text())["expected"][name]
    weights, adversary = case["weights"], case["discriminator"]
    algorithm = create_algorithm(name, expected["hyperparameters"])
    load_layer(algorithm.featurizer[0], weights["featurizer_weight"], weights["featurizer_bias"])
    classifier_weight = weights["mtl_classifier_weight" if name == "MTL" else "classifier_weight"]
    load_layer(algorithm.classifier, classifier_weight, weights["classifier_bias"])
    if "DANN" in name:
        for layer, role in zip(algorithm.discriminator[::2], ("input", "hidden", "output"), strict=True):
            load_layer(layer, adversary[f"{role}_weight"], adversary[f"{role}_bias"])
    if name == "CDANN":
        algorithm.class_embedding.load_state_dict({"weight": to_tensor(adversary["class_embedding"])})
    for step, batches in enumerate(case["steps"]):
        inputs, labels = ([batch[key] for batch in batches] for key in "xy")
        algorithm.update(to_tensor(inputs), torch.tensor(labels), step)
    logits = algorithm.predict(to_tensor(case["probe"]))
    torch.testing.assert_close(logits, to_tensor(expected["probe_logits"]), atol=1e-5, rtol=0)


# The stochastic algorithms are recomputed below from the same random samples, in NumPy, with finite-difference
# gradients and an explicit Adam, so that no code is shared with the implementation.


def log_softmax(logits):
    return logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def compute_cross_entropy(logits, labels):
    return -log_softmax(logits)[np.arange(len(labels)), labels].mean()


class NumpyModel:
    def __init__(self, algorithm):
        self.weights = {name: value.detach().numpy().copy() for name, value in algorithm.named_parameters()}
        self.adam_states = dict.fromkeys(self.weights, (0, 0.0, 0.0))

    def apply_layer(self, name, inputs):
        return inputs @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def compute_features(self, inputs):
        return np.tanh(self.apply_layer("featurizer.0", inputs))

    def compute_risk(self, inputs, labels):
        return compute_cross_entropy(self.apply_layer("classifier", self.compute_features(inputs)), labels)

    def compute_gradients(self, compute_loss, layers=NETWORK_LAYERS):
        gradients = {name: np.zeros_like(value) for name, value in self.weights.items() if name.startswith(layers)}
        for name, gradient in gradients.items():
            weight = self.weights[name]
            for index in np.ndindex(weight.shape):
                original = weight[index]
                weight[index] = original + 1e-6
                upper_loss = compute_loss()
                weight[index] = original - 1e-6
                gradient[index] = (upper_loss - compute_loss()) / 2e-6
                weight[index] = original
        return gradients

    def apply_adam(self, gradients):
        for name, gradient in gradients.items():
            count, mean, mean_square = self.adam_states[name]
            count, mean, mean_square = count + 1, 0.9 * mean + 0.1 * gradient, 0.999 * mean_square + 0.001 * gradient**2
            self.adam_states[name] = count, mean, mean_square
            direction = mean / (1 - 0.9**count) / (np.sqrt(mean_square / (1 - 0.999**count)) + 1e-8)
            self.weights[name] = self.weights[name] - LEARNING_RATE * direction

    def minimize_loss(self, compute_loss, layers=NETWORK_LAYERS):
        self.apply_adam(self.compute_gradients(compute_loss, layers))


def step_mixup(model, algorithm, inputs, labels):
    partners, mixing_weights = algorithm.sample_pairs(3)

    def compute_loss():
        total = 0
        for domain, (partner, weight) in enumerate(zip(partners, mixing_weights, strict=True)):
            mixed_inputs = weight * inputs[domain] + (1 - weight) * inputs[partner]
            total += weight * model.compute_risk(mixed_inputs, labels[domain])
            total += (1 - weight) * model.compute_risk(mixed_inputs, labels[partner])
        return total / 3

    model.minimize_loss(compute_loss)


def step_sagnet(model, algorithm, inputs, labels):
    inputs, labels = inputs.reshape(-1, 5), labels.ravel()
    weight = torch.rand(len(labels), 1, dtype=torch.float64).numpy()
    style_order, content_order, adversarial_order = (torch.randperm(len(labels)).numpy() for _ in range(3))

    def split_features():
        features = model.compute_features(inputs)
        mean, variance = features.mean(axis=1, keepdims=True), features.var(axis=1, ddof=1, keepdims=True)
        return (features - mean) / np.sqrt(variance + 1e-5), mean, variance

    def compute_content_loss():
        content, *moments = split_features()
        mean, variance = (weight * moment + (1 - weight) * moment[style_order] for moment in moments)
        return compute_cross_entropy(model.apply_layer("classifier", content * np.sqrt(variance + 1e-5) + mean), labels)

    def compute_style_logits(order):
        _, mean, variance = split_features()
        return model.apply_layer("style_classifier", constant_content[order] * np.sqrt(variance + 1e-5) + mean)

    model.minimize_loss(compute_content_loss)
    constant_content = split_features()[0]
    model.minimize_loss(lambda: compute_cross_entropy(compute_style_logits(content_order), labels), "style_classifier")
    model.minimize_loss(lambda: -0.7 * log_softmax(compute_style_logits(adversarial_order)).mean(), "featurizer")


def step_mldg(model, algorithm, inputs, labels):
    domains, test_count = torch.randperm(3).tolist(), algorithm.hp.n_meta_test
    outer_gradients = dict.fromkeys(model.weights, 0.0)
    for train, test in zip(domains[:-test_count], cycle(domains[-test_count:]), strict=False):
        inner_model = NumpyModel(algorithm)
        inner_model.weights = dict(model.weights)

        def compute_domain_gradients(domain, inner_model=inner_model):
            return inner_model.compute_gradients(lambda: inner_model.compute_risk(inputs[domain], labels[domain]))

        train_gradients = compute_domain_gradients(train)
        inner_model.apply_adam(train_gradients)
        for name, test_gradient in compute_domain_gradients(test).items():
            outer_gradients[name] += (train_gradients[name] + 0.7 * test_gradient) / 3
    model.apply_adam(outer_gradients)


def step_self_reg(model, algorithm, inputs, labels):
    inputs, labels = inputs.reshape(-1, 5), labels.ravel()
    weight, first, second = (value.numpy() for value in sample_partners(torch.tensor(labels), torch.float64))
    constant_scale = min(model.compute_risk(inputs, labels), 1)

    def project_features(values):
        for index in (0, 3, 6):
            values = model.apply_layer(f"projection.{index}", np.maximum(values, 0) if index else values)
            values = (values - values.mean(axis=0)) / np.sqrt(values.var(axis=0) + 1e-5)
            values = values * model.weights[f"projection.{index + 1}.weight"]
            values = values + model.weights[f"projection.{index + 1}.bias"]
        return values

    def compute_loss():
        features = model.compute_features(inputs)
        logits = model.apply_layer("classifier", features)
        total = compute_cross_entropy(logits, labels)
        for coefficient, values, targets in ((1, logits, logits), (0.3, features, project_features(features))):
            individual = np.mean((values - targets[first]) ** 2)
            heterogeneous = np.mean((values - weight * targets[first] - (1 - weight) * targets[second]) ** 2)
            total += constant_scale * coefficient * (weight * individual + (1 - weight) * heterogeneous)
        return total

    model.minimize_loss(compute_loss, (*NETWORK_LAYERS, "projection"))


def step_causirl(model, algorithm, inputs, labels):
    is_first_group = (np.arange(labels.shape[1]) < torch.randint(labels.shape[1], (3, 1)).numpy()).ravel()
    inputs, labels = inputs.reshape(-1, 5), labels.ravel()
    assert is_first_group.sum() > 1

    def compute_kernel_mean(first, second):
        return sum(np.exp(-gamma * cdist(first, second, "sqeuclidean")).mean() for gamma in np.logspace(-3, 3, 7))

    def compute_loss():
        features = model.compute_features(inputs)
        first, second = features[is_first_group], features[~is_first_group]
        if type(algorithm).__name__ == "CausIRL_MMD":
            within = compute_kernel_mean(first, first) + compute_kernel_mean(second, second)
            discrepancy = within - 2 * compute_kernel_mean(first, second)
        else:
            mean_difference = first.mean(axis=0) - second.mean(axis=0)
            discrepancy = np.mean(mean_difference**2) + np.mean((np.cov(first.T) - np.cov(second.T)) ** 2)
        return model.compute_risk(inputs, labels) + 2.5 * discrepancy

    model.minimize_loss(compute_loss)


@pytest.mark.parametrize(
    ("name", "values", "step_model"),
    [
        ("Mixup", {"mixup_alpha": 2.0}, step_mixup),
        ("SagNet", {"sag_w_adv": 0.7}, step_sagnet),
        ("MLDG", {"mldg_beta": 0.7, "n_meta_test": 1}, step_mldg),
        ("MLDG", {"mldg_beta": 0.7, "n_meta_test": 2}, step_mldg),
        ("SelfReg", {}, step_self_reg),
        ("CausIRL_CORAL", {"mmd_gamma": 2.5}, step_causirl),
        ("CausIRL_MMD", {"mmd_gamma": 2.5}, step_causirl),
    ],
)
def test_matches_the_numpy_implementation(name, values, step_model):
    algorithm = create_algorithm(name, values | {"lr": LEARNING_RATE}, width=3)
    model, random = NumpyModel(algorithm), np.random.RandomState(1)
    for step in range(3):
        inputs, labels = random.randn(3, 6, 5), random.randint(3, size=(3, 6))
        torch.manual_seed(step)
        step_model(model, algorithm, inputs, labels)
        torch.manual_seed(step)
        algorithm.update(torch.tensor(inputs), torch.tensor(labels), step)
    for parameter_name, value in algorithm.named_parameters():
        np.testing.assert_allclose(value.detach(), model.weights[parameter_name], atol=1e-5, err_msg=parameter_name)


def test_mixup_samples_a_cycle_and_beta_weights():
    algorithm = create_algorithm("Mixup", {"mixup_alpha": 0.2})
    samples = [algorithm.sample_pairs(3) for _ in range(300)]
    assert {tuple(partners) for partners, _ in samples} == {(1, 2, 0), (2, 0, 1)}
    assert np.var([weights for _, weights in samples]) == pytest.approx(1 / (4 * (2 * 0.2 + 1)), rel=0.05)


def test_self_reg_samples_within_class_permutations_and_a_beta_weight():
    torch.manual_seed(0)
    labels = torch.tensor([2, 0, 2, 1, 0, 2])
    weights, first, second = map(
        torch.stack, zip(*(sample_partners(labels, torch.float32) for _ in range(500)), strict=True)
    )
    for partners in first, second:
        assert (labels[partners] == labels).all() and (partners.sort().values == torch.arange(6)).all()
        assert len(partners.unique(dim=0)) == 3 * 2 * 2
    assert not torch.equal(first, second)
    assert (weights.mean().item(), weights.var().item()) == pytest.approx((0.5, 1 / 8), rel=0.1)


def test_eqrm_finds_the_quantile_of_the_kernel_density_estimate():
    risks = np.array([0.3, 1.4, 0.5, 0.45])
    bandwidth = 1.06 * risks.std(ddof=1) / 4**0.2
    expected = brentq(lambda point: norm.cdf(point, risks, bandwidth).mean() - 0.8, -5, 5)
    assert compute_kde_quantile(to_tensor(risks), 0.8).item() == pytest.approx(expected, abs=1e-8)
    assert compute_kde_quantile(to_tensor(risks), -50).item() == pytest.approx(risks.mean() + 10 * bandwidth)
