"""Training a run, and the callbacks that evaluate and record it."""

from bistable.core.imports import import_lightning

import_lightning()
