"""The last step for a file of an older format, which works on validated objects and not on data.

It runs members and parts, whereas ``load`` must call no function that a file chooses. So it is
skipped or refused if it could reach a function that is not in ``trusted=``.
"""

from competent._estimators.base import BaseModel
from competent._estimators.pool_model import PoolModel
from competent._persistence.contents import Contents, Json
from competent._persistence.migrations.preset_pipelines import convert_preset_pipelines
from competent._persistence.migrations.refit import refit_missing_components
from competent._persistence.skops_io import find_untrusted_functions
from competent._persistence.type_names import refuse_untrusted


def finalize_migration(
    model: BaseModel, contents: Contents, saved_format: int, trusted: set[str]
) -> None:
    """Compile the preset members of format 1, and fit the components that the file lacks."""
    functions = find_untrusted_functions(contents.members, trusted) if contents.members else set()
    # A converter may run a member's transformers. It is optional, and no preset holds a function.
    if saved_format == 1 and not functions and isinstance(model, PoolModel):
        convert_preset_pipelines(model.pool_)

    # Fitting a routing policy or a calibrator runs the parts and the goal, but no member.
    is_routed = model.ensemble_.policy is not None or bool(contents.get_states("Ladder"))
    runs_parts = is_routed or model.ensemble_.calibrator is None
    if runs_parts and _reaches_third_party_object(contents, contents.get_states("FittedEnsemble")):
        refuse_untrusted(dict.fromkeys(functions, "could be called while the model is migrated"))
    refit_missing_components(model, contents)


def _reaches_third_party_object(contents: Contents, root: Json) -> bool:
    stack, visited_indices = [root], set()
    while stack:
        value = stack.pop()
        if isinstance(value, list):
            stack.extend(value)
        elif isinstance(value, dict):
            if value.keys() == {"foreign"}:
                return True
            if value.keys() != {"object"}:
                stack.extend(value.values())
            elif value["object"] not in visited_indices:
                visited_indices.add(value["object"])
                stack.append(contents.objects[value["object"]])
    return False
