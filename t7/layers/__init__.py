"""One class per Torch7 class, a file per family. Importing this package registers them all."""

import importlib
import pkgutil

for _found in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_found.name)
