"""Running the Lua source of a repository's own classes."""

import os
from collections.abc import Mapping
from typing import Any

from t7.extras import require_extra


def require(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """Use the classes of a .lua file, or of a folder of them, in the files loaded from now on.

    A file runs at once. Of a folder, only those run that define a class that t7 lacks, when it is
    needed, with what they require. Gives the classes by name: `t7.require(path)["nn.Gate"](64)`.
    """
    require_extra("lupa", f"running the Lua source in {path}")
    from t7.lua import host

    return host.require(path)
