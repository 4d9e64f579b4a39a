"""torch.legacy.nn: `import t7.compat.nn as lnn`. Dimensions and indices count from 0."""

from typing import Any

from t7.extras import require_extra

require_extra("torch", "t7.compat.nn")

import t7.nn  # noqa: E402
from t7.compat.legacy import LegacyContainer, LegacyCriterion, legacy_class  # noqa: E402
from t7.compat.legacy_layers import Module as Module  # noqa: E402

Container, Criterion = LegacyContainer, LegacyCriterion
__all__ = sorted({"Container", "Criterion", "Module", *t7.nn.__all__} - {"tables"})


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"t7.compat.nn has no class {name!r}")
    return legacy_class(name)


def __dir__() -> list[str]:
    return __all__
