"""The bundled schemes. The registry, figures, tables and the leaderboard all read this table."""

from collections.abc import Mapping
from enum import Enum
from typing import NamedTuple


class LineStyle(Enum):
    """A scheme's line style. Schemes that share one rarely appear in the same figure."""

    BLUE = "#0072B2", "s", 0
    BLACK = "#000000", ".", 2
    VERMILION = "#D55E00", "o", 3
    GREEN = "#009E73", "x", 1
    PINK = "#CC79A7", "D", 4
    ORANGE = "#E69F00", ">", 5
    SKY = "#56CCF2", "<", 6
    GREY = "#7F7F7F", "^", 1
    RED = "#B2182B", "v", 0
    PURPLE = "#6A3D9A", "d", 4
    FOREST = "#004D00", "p", 1
    BROWN = "#8C510A", "h", 3
    OLIVE = "#808000", "P", 2
    NAVY = "#002B55", "X", 5

    def __init__(self, colour: str, marker: str, dash: int) -> None:
        self.colour, self.marker, self.dash = colour, marker, dash


class Scheme(NamedTuple):
    """A named row of a comparison.

    Attributes:
        display_name: its name in figures and tables, as in its paper.
        policy: "module:name" of its class, which is imported only when it is used.
        line: its line style, or None to derive one from its name.
        ranked: whether the leaderboard lists it on each id that it runs on.
        control: for a fitted rule, the control whose presence makes it a learner's baseline.
        variants: for an id on which another class implements it, that `policy` and its `control`.
    """

    display_name: str
    policy: str | None = None
    line: LineStyle | None = None
    ranked: bool = False
    control: str | None = None
    variants: Mapping[str, tuple[str, str]] = {}

    def get_variant(self, env_id: str) -> Scheme:
        """Return the scheme as it is implemented on the bundled id `env_id`."""
        policy, control = self.variants.get(env_id, (self.policy, self.control))
        return self._replace(policy=policy, control=control)


def _make_iot_variants(class_name: str) -> dict[str, tuple[str, str]]:
    policy = f"raenv_baselines.iot.barring:{class_name}"
    return {"LeoIot-v0": (policy, "barring"), "LeoIotUe-v0": (policy, "probability")}


SCHEMES = {
    "p-star": Scheme("$P^*$", "raenv_agents.step3:PStar", LineStyle.BLUE, ranked=True),
    "cnn-p-star": Scheme("CNN + $P^*$", "raenv_agents.step3:CnnPStar", LineStyle.BLUE),
    "p-star-exact": Scheme("Exact $P^*$", "raenv_agents.step3:PStarExact", ranked=True),
    "p-tuned": Scheme("Tuned $P$", "raenv_baselines.leo.step3:PTuned", LineStyle.GREY),
    "conventional": Scheme(
        "Conventional", "raenv_baselines.leo.step3:Conventional", LineStyle.BLACK, ranked=True
    ),
    "dra": Scheme("DRA", "raenv_baselines.leo.step3:Dra", LineStyle.VERMILION, ranked=True),
    "dcra": Scheme("DCRA", "raenv_baselines.leo.step3:Dcra", LineStyle.GREEN, ranked=True),
    "mt-ecd": Scheme("MT-eCD", "raenv_baselines.leo.step3:MtEcd", LineStyle.PINK, ranked=True),
    "s-ecd": Scheme("S-eCD", "raenv_baselines.leo.step3:SEcd", LineStyle.ORANGE, ranked=True),
    "s-ecd-ideal": Scheme(
        "Ideal S-eCD", "raenv_baselines.leo.step3:SEcdIdeal", LineStyle.SKY, ranked=True
    ),
    "fixed-acb": Scheme("Fixed ACB", "raenv_baselines.leo.barring:FixedAcb", control="barring"),
    "dynamic-acb": Scheme(
        "Dynamic ACB",
        "raenv_baselines.leo.barring:DynamicAcb",
        control="barring",
        variants=_make_iot_variants("DynamicAcb"),
    ),
    "oracle-acb": Scheme("Oracle ACB", "raenv_baselines.leo.barring:OracleAcb", control="barring"),
    "wake-tuned": Scheme(
        "Tuned wake window", "raenv_baselines.leo.wake_window:WakeTuned", control="barring"
    ),
    "fixed-partition": Scheme(
        "Fixed partition", "raenv_baselines.leo.barring:FixedPartition", control="partition"
    ),
    "round-robin": Scheme("Round robin", "raenv_baselines.leo.beams:RoundRobin"),
    "max-weight": Scheme("Max weight", "raenv_baselines.leo.beams:MaxWeight", control="beams"),
    "oracle-backlog": Scheme(
        "Oracle backlog",
        "raenv_baselines.leo.beams:OracleBacklog",
        control="beams",
        variants=_make_iot_variants("OracleBacklog"),
    ),
    "dynamic-partition": Scheme(
        "Dynamic partition", "raenv_baselines.leo.barring:DynamicPartition", control="partition"
    ),
    "mlp-sucre": Scheme(
        "MLP-SUCRe", "raenv_agents.mlp_sucre:MlpSucre", LineStyle.BLUE, ranked=True
    ),
    "sucre": Scheme("SUCRe", "raenv_agents.sucre:Sucre", LineStyle.VERMILION, ranked=True),
    "sucre-tuned": Scheme(
        "Tuned SUCRe", "raenv_baselines.mimo.contention:SucreTuned", LineStyle.GREY
    ),
    "sucre-curve": Scheme(
        "SUCRe with a curve", "raenv_baselines.mimo.contention:SucreCurve", control="probability"
    ),
    "aloha": Scheme("ALOHA", "raenv_baselines.mimo.contention:Aloha", LineStyle.BLACK),
    "bayes": Scheme(
        "Bayesian", "raenv_baselines.mimo.contention:Bayes", LineStyle.PINK, ranked=True
    ),
    "soft-sucre": Scheme(
        "softSUCRe", "raenv_baselines.mimo.contention:SoftSucre", LineStyle.GREEN, ranked=True
    ),
    "acbpc": Scheme(
        "ACBPC", "raenv_baselines.mimo.contention:Acbpc", LineStyle.ORANGE, ranked=True
    ),
    "oracle-strongest": Scheme(
        "Oracle", "raenv_baselines.mimo.contention:OracleStrongest", LineStyle.SKY, ranked=True
    ),
    "dynamic-limit": Scheme(
        "Dynamic limit", "raenv_baselines.mimo.attempt_limit:DynamicLimit", control="attempts"
    ),
    "highest-elevation": Scheme(
        "Highest elevation",
        "raenv_baselines.constellation.selection:HighestElevation",
        LineStyle.BLACK,
        ranked=True,
    ),
    "longest-in-view": Scheme(
        "Longest in view",
        "raenv_baselines.constellation.selection:LongestInView",
        LineStyle.GREEN,
        ranked=True,
    ),
    "least-loaded": Scheme(
        "Least loaded",
        "raenv_baselines.constellation.selection:LeastLoaded",
        LineStyle.VERMILION,
        ranked=True,
    ),
    "softmax-tuned": Scheme(
        "Tuned softmax", "raenv_baselines.constellation.selection:SoftmaxTuned", LineStyle.BLUE
    ),
    "softmax-wait": Scheme(
        "Softmax with waiting", "raenv_baselines.constellation.selection:SoftmaxWait", LineStyle.SKY
    ),
    "backoff-aloha": Scheme(
        "Backoff ALOHA", "raenv_baselines.channel.rules:BackoffAloha", LineStyle.BLACK, ranked=True
    ),
    "threshold-aloha": Scheme(
        "Threshold ALOHA", "raenv_baselines.channel.rules:ThresholdAloha", LineStyle.VERMILION
    ),
    "keep-slot": Scheme("Keep slot", "raenv_baselines.channel.rules:KeepSlot", LineStyle.BLUE),
    "frame-learner": Scheme(
        "Frame learner", "raenv_baselines.channel.rules:FrameLearner", LineStyle.GREEN, ranked=True
    ),
    "aloha-qt": Scheme(
        "ALOHA-QT", "raenv_baselines.channel.aloha_qt:AlohaQt", LineStyle.ORANGE, ranked=True
    ),
    "oracle-round-robin": Scheme(
        "Round robin", "raenv_baselines.channel.rules:OracleRoundRobin", LineStyle.SKY, ranked=True
    ),
    "immediate": Scheme(
        "Immediate", "raenv_baselines.iot.repetition:Immediate", LineStyle.BLACK, ranked=True
    ),
    "uniform-spread": Scheme(
        "Uniform spread",
        "raenv_baselines.iot.repetition:UniformSpread",
        LineStyle.GREEN,
        ranked=True,
    ),
    "crdsa": Scheme("CRDSA", "raenv_baselines.iot.repetition:Crdsa", LineStyle.ORANGE, ranked=True),
    "irsa": Scheme("IRSA", "raenv_baselines.iot.repetition:Irsa", LineStyle.PINK, ranked=True),
    "best-constant": Scheme(
        "Best constant", "raenv_baselines.general.piecewise_constant:BestConstant", LineStyle.OLIVE
    ),
    "best-switch": Scheme(
        "Best switch", "raenv_baselines.general.piecewise_constant:BestSwitch", LineStyle.NAVY
    ),
    "best-linear": Scheme("Best linear", "raenv_baselines.general.linear:BestLinear"),
    "random": Scheme("Random", "raenv_baselines.general.random_policy:Random"),
    "pretrained": Scheme("Pretrained PPO", "raenv_agents.pretrained:Pretrained", LineStyle.RED),
    # Rows that no named agent makes: a detector, and the algorithms of `raenv train`.
    "cnn": Scheme("CNN", line=LineStyle.BLUE),
    "ppo": Scheme("ppo", line=LineStyle.PURPLE),
    "sac": Scheme("sac", line=LineStyle.FOREST),
    "dqn": Scheme("dqn", line=LineStyle.BROWN),
}
