"""A multilayer perceptron on the dense and sparse features, with cross-validated early stopping.

Dense weights are trained by Adam (Kingma and Ba 2015), and the embedding of the sparse features by
row-wise AdaGrad (Duchi and others 2011). A step updates only the embedding rows of its batch, which
makes text affordable; scikit-learn's network would update all. The model is an exponential moving
average of the weights.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from math import prod
from time import perf_counter

import numpy as np

from competent._inference.models import NetworkEnsemble, NetworkWeights
from competent._numerics.kernels.jit import kernel
from competent._numerics.kernels.linear import add_sparse_product
from competent._numerics.tuning import ALL_FOLDS, LeaveFoldOutSearch
from competent._pool.learners.base import Fold, Learner, LearnerResult, Problem
from competent._utils.deadline import Deadline
from competent._utils.types import Array

# All of these are heuristics; the default-pool benchmark measures a change.
_MAX_EPOCHS = 100
_STOPPING_EPOCHS = 6
_IMPROVEMENT_RATIO = 0.998
_SEARCH_TIME_FRACTION = 0.9

_MAX_EPOCH_ROWS = 50_000  # more rows are spread over several epochs, to evaluate in between
_BATCH_SIZE, _MIN_BATCH_SIZE = 128, 16
_MIN_STEPS, _MAX_STEPS = 16, 200  # in each epoch; they take precedence over _BATCH_SIZE

_ADAM_BETA_1, _ADAM_BETA_2, _ADAM_EPSILON = 0.9, 0.98, 1e-8
_MOMENT_FLOOR = 1e-20  # keeps a dead unit's moments from becoming subnormal, which is slow
_ADAGRAD_RATE, _ADAGRAD_INITIAL_SUM = 0.3, 1e-3
_AVERAGING_MOMENTUM = 0.7

_MIN_FAN_IN = 8
_OUTPUT_INIT_SCALE, _BIAS_INIT_SCALE, _EMBEDDING_INIT_SCALE = 0.3, 0.3, 0.03
_DROPOUT_OFFSETS = 4096  # each step reads one long random mask at one of so many offsets

# Within both limits the member is the mean of the folds' networks; otherwise it is fitted again.
_MAX_BAGGED_FOLDS = 10
_MAX_BAGGED_EMBEDDING_SIZE = 500_000


@dataclass(frozen=True)
class Network(Learner):
    """A network of ReLU layers. All weights shrink by the fraction ``weight_decay`` each epoch.

    ``iteration_scale`` multiplies the maximum number of epochs and those of early stopping.
    """

    hidden_widths: tuple[int, ...] = (128, 64)
    learning_rate: float = 0.01
    weight_decay: float = 0.05
    dropout: float = 0.1
    iteration_scale: int = 1

    def cross_fit(self, problem: Problem, seed: int, deadline: Deadline) -> LearnerResult:
        folds, is_bagged = problem.folds, self._can_bag_folds(problem)
        trainers = [_Trainer(self, problem, fold, seed + index) for index, fold in enumerate(folds)]
        fold_fraction = 1 if is_bagged else problem.fold_time_fraction
        search_deadline = deadline.allot_fraction(_SEARCH_TIME_FRACTION * fold_fraction)
        search = LeaveFoldOutSearch(
            len(folds), _STOPPING_EPOCHS * self.iteration_scale, _IMPROVEMENT_RATIO
        )
        fold_networks: dict[int, NetworkWeights] = {}  # each at the epoch that the others choose
        final_networks: list[NetworkWeights] = []
        for _ in range(_MAX_EPOCHS * self.iteration_scale):
            start = perf_counter()
            has_improved = search.record_losses(problem.map(_Trainer.train_and_evaluate, trainers))
            for index in np.flatnonzero(has_improved[:ALL_FOLDS]).tolist():
                fold_networks[index] = trainers[index].get_averaged_weights()
            if is_bagged and has_improved[ALL_FOLDS]:
                final_networks = [trainer.get_averaged_weights() for trainer in trainers]
            if search.is_finished or perf_counter() - start > search_deadline.remaining_seconds:
                break
        if not search.best_steps.all():
            raise ArithmeticError("training diverged: no epoch had a finite validation loss")

        fold_predictions = []
        for index, fold in enumerate(folds):
            model = NetworkEnsemble.from_encoder(problem.encoder, [fold_networks[index]])
            fold_predictions.append(problem.predict(model, fold.test))
        if not is_bagged:
            trainer = _Trainer(self, problem, problem.full_fold, seed)
            for _ in range(search.best_steps[ALL_FOLDS]):
                trainer.train_epoch()
            final_networks = [trainer.get_averaged_weights()]
        rounded = [_round_embedding(network) for network in final_networks]
        return LearnerResult(
            NetworkEnsemble.from_encoder(problem.encoder, rounded), fold_predictions
        )

    def _can_bag_folds(self, problem: Problem) -> bool:
        """Return whether the folds' networks are small, and together have seen every row."""
        trained_rows = np.unique(np.concatenate([fold.train for fold in problem.folds]))
        embedding_size = problem.encoder.widths["sparse"] * self.hidden_widths[0]
        return (
            len(trained_rows) == problem.row_count
            and len(problem.folds) <= _MAX_BAGGED_FOLDS
            and embedding_size <= _MAX_BAGGED_EMBEDDING_SIZE
        )


class _LayerArrays:
    """Each layer's ``weights`` and ``biases``, as views of one ``flat`` array for the optimizer."""

    def __init__(self, layer_widths: list[int]) -> None:
        shapes = [shape for pair in pairwise(layer_widths) for shape in (pair, pair[1:])]
        stops = np.cumsum([prod(shape) for shape in shapes])
        self.flat = np.zeros(stops[-1], np.float32)
        views = [part.reshape(shape) for part, shape in zip(np.split(self.flat, stops), shapes)]
        self.weights, self.biases = views[::2], views[1::2]


class _Trainer:
    """The parameters and the optimizer state of one fold's network."""

    def __init__(self, config: Network, problem: Problem, fold: Fold, seed: int) -> None:
        self.config, self.problem, self.fold = config, problem, fold
        self.rng = np.random.default_rng(seed)
        dense_count, sparse_count = (
            problem.encoder.widths["dense"],
            problem.encoder.widths["sparse"],
        )
        widths = [dense_count, *config.hidden_widths, problem.output_count]

        self.parameters = _LayerArrays(widths)
        for weights in self.parameters.weights:
            fan_in = max(len(weights), _MIN_FAN_IN)
            weights[:] = self.rng.standard_normal(weights.shape) / fan_in**0.5
        self.parameters.weights[-1] *= _OUTPUT_INIT_SCALE
        bias_scale = _BIAS_INIT_SCALE if dense_count else 0
        self.parameters.biases[0][:] = self.rng.standard_normal(widths[1]) * bias_scale
        embedding_shape = sparse_count, widths[1]
        self.embedding = _EMBEDDING_INIT_SCALE * self.rng.standard_normal(
            embedding_shape, np.float32
        )

        self.averaged, self.averaged_embedding = _LayerArrays(widths), self.embedding.copy()
        self.averaged.flat[:] = self.parameters.flat
        self.gradients = _LayerArrays(widths)
        self.first_moments = np.zeros_like(self.parameters.flat)
        self.second_moments = np.zeros_like(self.parameters.flat)
        self.adagrad_sums = np.full(sparse_count, _ADAGRAD_INITIAL_SUM, np.float32)

        self.epoch_count = 0
        self.row_queue = np.empty(0, np.int64)
        self.epoch_size = min(len(fold.train), _MAX_EPOCH_ROWS)
        min_steps = max(min(_MIN_STEPS, self.epoch_size // _MIN_BATCH_SIZE), 1)
        self.step_count = min(max(self.epoch_size // _BATCH_SIZE, min_steps), _MAX_STEPS)
        max_activation_count = (self.epoch_size // self.step_count + 1) * max(config.hidden_widths)
        is_kept = self.rng.random(_DROPOUT_OFFSETS + max_activation_count) >= config.dropout
        self.dropout_mask = (is_kept / (1 - config.dropout)).astype(np.float32)

    def get_averaged_weights(self, copy: bool = True) -> NetworkWeights:
        return NetworkWeights(
            np.array(self.averaged_embedding, copy=copy),
            [np.array(weights, copy=copy) for weights in self.averaged.weights],
            [np.array(biases, copy=copy) for biases in self.averaged.biases],
        )

    def train_and_evaluate(self) -> float:
        """Train one epoch, and return the validation loss of the averaged weights."""
        self.train_epoch()
        networks = [self.get_averaged_weights(copy=False)]
        model = NetworkEnsemble.from_encoder(self.problem.encoder, networks)
        return self.problem.compute_validation_loss(model, self.fold)

    def train_epoch(self) -> None:
        if len(self.row_queue) < self.epoch_size:
            self.row_queue = np.r_[self.row_queue, self.rng.permutation(self.fold.train)]
        rows, self.row_queue = self.row_queue[: self.epoch_size], self.row_queue[self.epoch_size :]
        for batch in np.array_split(rows, self.step_count):
            self.train_batch(batch)
        # The momentum starts at 0, so that the average forgets the initial weights.
        momentum = np.float32(min(_AVERAGING_MOMENTUM, self.epoch_count / (self.epoch_count + 2)))
        retained = np.float32(1 - self.config.weight_decay)
        _decay_and_average(self.parameters.flat, self.averaged.flat, retained, momentum)
        _decay_and_average(
            self.embedding.ravel(), self.averaged_embedding.ravel(), retained, momentum
        )
        self.epoch_count += 1

    def train_batch(self, rows: Array) -> None:
        problem, sparse_rows = self.problem, self.problem.encoded.sparse_rows
        layer_inputs, scores = self._run_forward(rows)
        errors = problem.objective.compute_gradient(scores, problem.labels[rows])
        errors *= problem.weights[rows, None] / len(rows)
        for layer in reversed(range(len(layer_inputs))):
            np.dot(layer_inputs[layer].T, errors, out=self.gradients.weights[layer])
            errors.sum(axis=0, out=self.gradients.biases[layer])
            if layer > 0:
                errors = errors @ self.parameters.weights[layer].T
                errors *= layer_inputs[layer] > 0
        _update_adam(
            self.parameters.flat, self.gradients.flat, self.first_moments, self.second_moments,
            np.float32(self.config.learning_rate),
        )  # fmt: skip
        if len(sparse_rows.data):
            norms = (errors**2).sum(axis=1)
            _update_adagrad(*sparse_rows, rows, errors, norms, self.embedding, self.adagrad_sums)

    def _run_forward(self, rows: Array) -> tuple[list[Array], Array]:
        """Return the input of each layer, after dropout, and the scores."""
        encoded, weights, biases = (
            self.problem.encoded,
            self.parameters.weights,
            self.parameters.biases,
        )
        layer_inputs = [encoded.dense[rows].astype(np.float32)]
        outputs = layer_inputs[0] @ weights[0] + biases[0]
        add_sparse_product(*encoded.sparse_rows, rows, self.embedding, outputs)
        for layer in range(1, len(weights)):
            activations = np.maximum(outputs, 0, out=outputs)
            offset = self.rng.integers(_DROPOUT_OFFSETS)
            activations *= self.dropout_mask[offset : offset + outputs.size].reshape(outputs.shape)
            layer_inputs.append(activations)
            outputs = activations @ weights[layer] + biases[layer]
        return layer_inputs, outputs


def _round_embedding(network: NetworkWeights) -> NetworkWeights:
    """Round the embedding to float16 precision. It is most of a model file, and then compresses."""
    return replace(network, embedding=network.embedding.astype(np.float16).astype(np.float32))


@kernel
def _update_adam(
    weights: Array, gradients: Array, first_moments: Array, second_moments: Array,
    learning_rate: np.float32,
) -> None:  # fmt: skip
    """Take one step of Adam, without its bias correction."""
    beta_1, gain_1 = np.float32(_ADAM_BETA_1), np.float32(1 - _ADAM_BETA_1)
    beta_2, gain_2 = np.float32(_ADAM_BETA_2), np.float32(1 - _ADAM_BETA_2)
    floor, epsilon = np.float32(_MOMENT_FLOOR), np.float32(_ADAM_EPSILON)
    for index in range(len(weights)):
        gradient = gradients[index]
        first = beta_1 * first_moments[index] + gain_1 * gradient + floor
        second = beta_2 * second_moments[index] + gain_2 * gradient * gradient + floor
        first_moments[index], second_moments[index] = first, second
        weights[index] -= learning_rate * first / (np.sqrt(second) + epsilon)


@kernel
def _update_adagrad(
    data: Array, indices: Array, indptr: Array, rows: Array, errors: Array, squared_norms: Array,
    embedding: Array, squared_sums: Array,
) -> None:  # fmt: skip
    """Update the embedding of each sparse feature that occurs in ``rows`` of the CSR matrix."""
    for batch_index in range(len(rows)):
        row, row_errors = rows[batch_index], errors[batch_index]
        for entry in range(indptr[row], indptr[row + 1]):
            value, feature = data[entry], indices[entry]
            squared_sums[feature] += squared_norms[batch_index] * value * value
            step = np.float32(_ADAGRAD_RATE) * value / np.sqrt(squared_sums[feature])
            feature_weights = embedding[feature]
            for unit in range(len(row_errors)):
                feature_weights[unit] -= step * row_errors[unit]


@kernel
def _decay_and_average(
    weights: Array, averages: Array, retained_fraction: np.float32, momentum: np.float32
) -> None:
    for index in range(len(weights)):
        weights[index] *= retained_fraction
        averages[index] = weights[index] + momentum * (averages[index] - weights[index])
