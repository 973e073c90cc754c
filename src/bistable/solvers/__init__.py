"""The algorithms, as LightningModules."""

from bistable.core.imports import import_lightning

import_lightning()
