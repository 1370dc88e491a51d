"""A distribution that is defined by functions, like ``pm.CustomDist``.

``pm.CustomDist`` creates a class at each call and registers it in PyMC's dispatch tables for good,
so memory would grow with every declaration. Here the functions belong to the op instance.

PyTensor's rewriters cache each distinct op that they see, so prefer module-level functions.
"""

from collections.abc import Callable
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.custom import default_support_point
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.utils import safe_signature

from zoo._compat import register_distribution


class CustomVariable(RandomVariable):
    __props__ = (*RandomVariable.__props__, "logp", "random", "support_point")  # type: ignore[assignment]

    def __init__(
        self,
        logp: Callable[..., Any],
        random: Callable[..., Any],
        support_point: Callable[..., Any] | None,
        **properties: Any,
    ) -> None:
        super().__init__(**properties)
        self.logp, self.random, self.support_point = logp, random, support_point
        self._print_name = self.name, f"\\operatorname{{{self.name}}}"

    def rng_fn(self, rng: Any, *arguments: Any) -> Any:
        *parameters, size = arguments
        return self.random(*parameters, rng=rng, size=size)


def _build_logp(
    op: CustomVariable, values: Any, rng: Any, size: Any, *parameters: Any, **_: Any
) -> Any:
    return op.logp(values[0], *parameters)


def _build_support_point(op: CustomVariable, rv: Any, rng: Any, size: Any, *parameters: Any) -> Any:
    if op.support_point is None:
        return default_support_point(rv, size, *parameters, has_fallback=True)
    return op.support_point(rv, size, *parameters)


register_distribution(CustomVariable, _build_logp, _build_support_point)


class CustomDistribution(pm.Distribution):
    """Takes the arguments of ``pm.CustomDist``, of which `logp` and `random` are required."""

    rv_type = CustomVariable

    @classmethod
    def dist(cls, *parameters: Any, **options: Any) -> Any:
        return super().dist([pt.as_tensor(parameter) for parameter in parameters], **options)

    @classmethod
    def rv_op(
        cls,
        *parameters: Any,
        logp: Callable[..., Any],
        random: Callable[..., Any],
        support_point: Callable[..., Any] | None = None,
        signature: str | None = None,
        dtype: str = "floatX",
        class_name: str = "CustomDist",
        size: Any = None,
        rng: Any = None,
    ) -> Any:
        signature = signature or safe_signature([0] * len(parameters), [0])
        op = CustomVariable(
            logp, random, support_point, name=class_name, signature=signature, dtype=dtype
        )
        rng = pt.random.shared_rng(seed=None) if rng is None else rng
        return op(*parameters, size=size, rng=rng, return_next_rng=True)[1]
