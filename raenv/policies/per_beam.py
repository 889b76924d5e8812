"""An actor-critic policy that scores every beam with one small network.

A dense network would have to learn the same rule separately for each beam.
"""

from typing import Any

import torch
from gymnasium import Space
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

_BEAM_FEATURE_COUNT = 3  # `dark`, `rate` and `expected`, which end the observation


class _Extractor(nn.Module):
    """The actor sees one beam's entries. The critic averages over the beams, and adds the rest."""

    def __init__(
        self, feature_count: int, beam_count: int, widths: list[int], activation: type[nn.Module]
    ) -> None:
        super().__init__()
        self._beam_count = beam_count
        self._shared_count = feature_count - _BEAM_FEATURE_COUNT * beam_count
        self.actor, self.critic = (
            nn.Sequential(*create_mlp(_BEAM_FEATURE_COUNT, -1, widths, activation))
            for _ in range(2)
        )
        self.latent_dim_vf = width = widths[-1] if widths else _BEAM_FEATURE_COUNT
        self.latent_dim_pi = _BEAM_FEATURE_COUNT + width
        # Saved weights contain the name `whole`.
        self.whole = nn.Sequential(nn.Linear(self._shared_count + width, width), activation())

    def _extract_beam_features(self, observations: torch.Tensor) -> torch.Tensor:
        """Return features of shape (rows, beams, 3), as logarithms since loads differ tenfold."""
        dark, rate, expected = observations[:, self._shared_count :].split(self._beam_count, dim=1)
        rounds = dark / (1 - dark).clamp(min=1e-6)  # round-robin cycles since it was served
        return torch.stack([rounds + 0.2, 25 * rate + 0.2, 5 * expected + 0.2], dim=2).log()

    def forward_actor(self, observations: torch.Tensor) -> torch.Tensor:
        features = self._extract_beam_features(observations)
        return torch.cat([features, self.actor(features)], dim=2)

    def forward_critic(self, observations: torch.Tensor) -> torch.Tensor:
        beam_mean = self.critic(self._extract_beam_features(observations)).mean(dim=1)
        return self.whole(torch.cat([observations[:, : self._shared_count], beam_mean], dim=1))

    def forward(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(observations), self.forward_critic(observations)


class _Score(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Return scores with zero mean, since only their order affects the action."""
        scores = super().forward(input).squeeze(-1)
        return scores - scores.mean(dim=-1, keepdim=True)


class PerBeamPolicy(ActorCriticPolicy):
    """For `controls="beams"` alone, without `action_levels` or `features`."""

    def __init__(
        self,
        observation_space: Space[Any],
        action_space: Space[Any],
        rate: Schedule,
        **keywords: Any,
    ):
        super().__init__(observation_space, action_space, rate, **keywords)
        self.action_net = _Score(self.mlp_extractor.latent_dim_pi, 1)
        # Initialize as round robin: from random weights it learns never to serve some beams.
        with torch.no_grad():
            self.action_net.weight.zero_()[0, 0] = 0.25
            self.action_net.bias.zero_()
        optimizer_class: Any = self.optimizer_class
        self.optimizer = optimizer_class(self.parameters(), lr=rate(1), **self.optimizer_kwargs)

    def _build_mlp_extractor(self) -> None:
        if not isinstance(self.net_arch, list) or self.use_sde:
            raise ValueError(
                "per_beam takes net_arch as a list of widths, and no use_sde; got "
                f"net_arch={self.net_arch!r} and use_sde={self.use_sde}."
            )
        (beam_count,) = self.action_space.shape or ()
        extractor: Any = _Extractor(
            self.features_dim, beam_count, self.net_arch, self.activation_fn
        )
        self.mlp_extractor = extractor
