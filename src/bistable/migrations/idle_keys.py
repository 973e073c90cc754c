"""Keys of models, problems and solvers that did nothing before format 4, and are refused now."""

from typing import Any


def reset_idle_keys(config: dict[str, Any]) -> None:
    """Put each such key of a stored config back to its default, with which the run is the same."""
    model, problem, solver = (config.get(part) or {} for part in ("model", "problem", "solver"))
    is_mlp = model.get("_target_") == "bistable.models.zoo.mlp.MLP"
    if is_mlp and model.get("hidden") == []:
        _reset(model, activation="elu", dropout=0.0, batch_norm=False)
    if problem.get("_target_") == "bistable.problems.few_shot.FewShot":
        if problem.get("method") == "maml":
            _reset(problem, features=64)
        if is_mlp:
            _reset(model, shift=0)
        if solver.get("_target_") == "bistable.solvers.ssgd.SSGD":
            _reset(solver, simultaneous=False)


def _reset(node: dict[str, Any], **defaults: Any) -> None:
    node |= {key: value for key, value in defaults.items() if key in node}
