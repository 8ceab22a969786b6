"""What most papers share."""

from typing import Any

from rollick.methods.advantages import Standardized
from rollick.methods.base import Method
from rollick.methods.losses import ClippedPolicy
from rollick.methods.samplers import UniformSampling

CODE, PAPER, SECONDARY = "authors' code", "paper", "secondary source"


def like_grpo(name: str, family: str, paper: str, basis: str, **own: Any) -> Method:
    """GRPO with a token mean, but for the paper's own parts."""
    usual: dict[str, Any] = {
        "sampler": UniformSampling(),
        "advantage": Standardized(),
        "losses": [ClippedPolicy()],
    }
    return Method(name=name, family=family, paper=paper, basis=basis, **usual | own)
