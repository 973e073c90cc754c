"""The settings with which a run on sources, stored in format 3, does what it did then."""

from typing import Any

CORPUS = "bistable.plugins.language.corpus.reader.read_corpus"
CAUSAL_LM = "bistable.plugins.language.causal_lm.CausalLM"
SOURCE_WEIGHTS = "bistable.plugins.language.source_weights.SourceWeights"
FINITE_DIFFERENCE = "bistable.hypergradients.finite_difference.FiniteDifference"


def from_format_3(config: dict[str, Any]) -> None:
    """Add the arguments that keep the run's numbers, and that spare it the newer refusals."""
    added = [(config.get("hypergradient"), FINITE_DIFFERENCE, "guarded", False)]
    # A run from Python has no `data.source`. Its script builds these parts, and not its config.
    if source := config["data"].get("source"):
        added += [
            (source, CORPUS, "lenient", True),
            (config.get("model"), CAUSAL_LM, "lenient", True),
            (config.get("problem"), SOURCE_WEIGHTS, "check_causal", False),
        ]
    for node, target, key, value in added:
        if node and node.get("_target_") == target:
            node.setdefault(key, value)
