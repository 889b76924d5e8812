"""The uniformly random baseline."""

import numpy as np

from raenv.policies.policy import Context, Policy


class Random(Policy):
    """Uniform over the action space, or over the choices that `action_masks()` allows."""

    def decide(self, observations: np.ndarray, context: Context) -> np.ndarray:
        if self.task.actions.has_masks:
            masks = self.task.actions.compute_masks(observations)
            return masks / masks.sum(axis=1, keepdims=True)
        return self.task.actions.create_uniform_outputs(len(observations), context.uniform)
