"""A Stable-Baselines3 policy and its wrappers as one traceable torch module."""

import cloudpickle
import numpy as np
import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor, nn

from raenv.envs.training_metadata import has_linear_partition
from raenv.policies.sb3.learned_policy import LearnedPolicy, is_maskable
from raenv.policies.sb3.wrappers import FrameStackCopy, NormalizerCopy
from raenv.station.controls import Controls
from raenv.utils.errors import UsageError


def _make_buffer(values: object) -> Tensor:
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=torch.float32))


class _Layer(nn.Module):
    """Maps features and a state, of shape (rows, `state_size`), to their new values."""

    state_size = 0


class _Normalizer(_Layer):
    def __init__(self, wrapper: NormalizerCopy) -> None:
        super().__init__()
        self.mean, self.std = _make_buffer(wrapper.mean), _make_buffer(wrapper.std)
        # The small `std` of a constant entry would amplify the rounding error of `mean`.
        self.mean_error = _make_buffer(wrapper.mean - self.mean.numpy())
        self.clip_limit = float(wrapper.clip_limit)

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        normalized = (features - self.mean - self.mean_error) / self.std
        return normalized.clamp(-self.clip_limit, self.clip_limit), state


class _FrameStack(_Layer):
    """The state is the last stack."""

    def __init__(self, frame_size: int, frame_count: int) -> None:
        super().__init__()
        self.frame_size, self.state_size = frame_size, frame_size * frame_count

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        stack = torch.cat([state[:, self.frame_size :], features], dim=1)
        return stack, stack


class _Stateless(_Layer):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.module(features), state


class _LstmStep(_Layer):
    """One step of one layer of an `nn.LSTM`. The state is its hidden values, then its cell's."""

    def __init__(self, weights: list[nn.Parameter]) -> None:
        super().__init__()
        input_weight, hidden_weight, *biases = weights
        self.weight = _make_buffer(torch.cat([input_weight, hidden_weight], dim=1))
        self.bias = _make_buffer(sum(biases, torch.zeros(len(input_weight))))
        self.state_size = 2 * hidden_weight.shape[1]

    def forward(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = state.chunk(2, dim=1)
        gates = nn.functional.linear(torch.cat([features, hidden], dim=1), self.weight, self.bias)
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, dim=1)
        cell = forget_gate.sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], dim=1)


class _ControlDecoder(nn.Module):
    """`Controls.decode` in torch, with one result for each control."""

    def __init__(self, controls: Controls) -> None:
        super().__init__()
        self.columns, self.is_discrete = controls.columns, bool(controls.sizes)
        self.max_levels = _make_buffer(np.maximum(np.array(controls.sizes or 2) - 1, 1))
        # The slot's value for a continuous action of 0. It is nonzero only in a partition.
        self.midpoints = _make_buffer(controls.for_slot(np.zeros(controls.values)))
        self.max_pool_ends = _make_buffer(controls.max_pool_ends)
        for name, control in controls.selected.items():
            setattr(self, f"{name}_values", _make_buffer(control.allowed))

    def centre_partition(self, slot_values: Tensor) -> Tensor:
        """Return the continuous action for `slot_values`, as `Controls.from_units` does."""
        offsets = slot_values - self.midpoints
        return offsets / (1 - offsets.sign() * self.midpoints)

    def forward(self, action: Tensor) -> list[Tensor]:
        if self.is_discrete:
            units = (action if action.ndim == 2 else action[:, None]) / self.max_levels
        else:
            units = (action + self.midpoints * (1 - action.abs()) + 1) / 2
        outputs = []
        for name, columns in self.columns.items():
            values, allowed = units[:, columns], self.get_buffer(f"{name}_values")
            if len(allowed):
                values = allowed[(values * (len(allowed) - 1)).round().long()]
            if name == "partition":
                pool_ends = values.cumsum(dim=1).minimum(self.max_pool_ends)
                values = pool_ends - nn.functional.pad(pool_ends, (1, 0))[:, :-1]
            outputs.append(values)
        return outputs


class PolicyGraph(nn.Module):
    """The inputs and outputs of `description`, for a CPU copy of `policy`.

    Attributes:
        state_size: the width of the state, which holds all frame stacks and LSTM layers.
    """

    def __init__(self, policy: LearnedPolicy) -> None:
        super().__init__()
        if is_maskable(policy.network):
            raise UsageError("it is a MaskablePPO, and a file cannot apply action masks")
        task, actions = policy.task, policy.task.actions
        # `deepcopy` rejects the tensors that a distribution keeps from its last forward pass.
        network = cloudpickle.loads(cloudpickle.dumps(policy.network))
        self.network = network.to("cpu", torch.float32).requires_grad_(False)
        layers = _convert_wrappers(policy)
        if isinstance(network, ActorCriticPolicy):
            layers.append(_Stateless(network.pi_features_extractor))
        if policy.is_recurrent:
            layers += map(_LstmStep, self.network.lstm_actor.all_weights)
        self.layers = nn.ModuleList(layers)
        self.state_sizes = [layer.state_size for layer in layers]
        self.state_size = sum(self.state_sizes)
        self.sizes, self.has_probabilities = actions.sizes, actions.accepts_probabilities
        if not self.sizes:  # behind `RescaleAction`, the network's bounds are not -1 and 1
            low, high = network.action_space.low, network.action_space.high
            self.action_centre = _make_buffer((high + low) / 2)
            self.action_radius = _make_buffer((high - low) / 2)
        self.decoder = _ControlDecoder(actions) if isinstance(actions, Controls) else None
        self.has_linear_partition = policy.metadata and has_linear_partition(policy.metadata, task)
        self.eval()

    def forward(self, observation: Tensor, state: Tensor | None = None) -> tuple[Tensor, ...]:
        features, next_states, offset = observation, [], 0
        for layer, size in zip(self.layers, self.state_sizes, strict=True):
            layer_state = None if state is None else state[:, offset : offset + size]
            features, layer_state = layer(features, layer_state)
            next_states += [layer_state] if size else []
            offset += size
        action, *outputs = self._run_actor(features)
        if self.decoder:
            action = self.decoder.centre_partition(action) if self.has_linear_partition else action
            outputs += self.decoder(action)
        return action, *outputs, *([torch.cat(next_states, dim=1)] if next_states else [])

    def _run_actor(self, features: Tensor) -> list[Tensor]:
        """Return the greedy action, and for a UE also its probabilities."""
        network = self.network
        if isinstance(network, ActorCriticPolicy):
            scores = network.action_net(network.mlp_extractor.forward_actor(features))
            if network.squash_output:
                return [scores.tanh()]
            if not self.sizes:
                return [((scores - self.action_centre) / self.action_radius).clamp(-1.0, 1.0)]
            if len(self.sizes) > 1:
                levels = [logits.argmax(dim=1) for logits in scores.split(self.sizes, dim=1)]
                return [torch.stack(levels, dim=1)]
            return [scores.argmax(dim=1), *[scores.softmax(dim=1)] * self.has_probabilities]
        if hasattr(getattr(network, "actor", None), "get_action_dist_params"):  # SAC
            return [network.actor.get_action_dist_params(features)[0].tanh()]
        action = network(features, deterministic=True)
        if self.sizes and self.has_probabilities:
            return [action, (action[:, None] == torch.arange(self.sizes[0])).float()]
        return [action]


def _convert_wrappers(policy: LearnedPolicy) -> list[_Layer]:
    layers: list[_Layer] = []
    feature_count = len(policy.task.bounds)
    for wrapper in policy.wrappers:
        if isinstance(wrapper, NormalizerCopy):
            layers.append(_Normalizer(wrapper))
        elif isinstance(wrapper, FrameStackCopy):
            layers.append(_FrameStack(feature_count, wrapper.frame_count))
            feature_count *= wrapper.frame_count
        elif wrapper.name != "RescaleAction":
            raise UsageError(
                f"it was trained behind {wrapper.name}, whose Python code a file cannot hold. The "
                "supported wrappers are VecNormalize, NormalizeObservation, VecFrameStack and "
                "RescaleAction"
            )
    return layers
