"""deskit's classifiers, configured to match our methods of the same name."""

from benchmarks.common.speed_protocol import predict_member_probabilities
from competent import METHODS

DESKIT_CLASS_NAMES = {
    "lao": "OLA",
    "knora-u": "KNORAU",
    "knora-e": "KNORAE",
    "knora-iu": "KNORAIU",
    "dews-u": "DEWSU",
    "dews-i": "DEWSI",
    "dews-v": "DEWSV",
    "dews-iv": "DEWSIV",
    "dews-t": "DEWST",
    "lwse-u": "LWSEU",
    "lwse-i": "LWSEI",
}
DESKIT_PRESETS = ["exact", "turbo"]  # its exact and its approximate neighbour search
_NAMES = list(METHODS)
# The published methods, other than the two papers', that DESlib or deskit implements.
LITERATURE_METHODS = _NAMES[_NAMES.index("a-priori") : _NAMES.index("lwse-i") + 1]


def uses_probabilities(method):
    """Return whether deskit's implementation takes probabilities rather than labels."""
    return method.startswith(("dews", "lwse"))


def make_deskit_classifier(method, preset):
    import deskit

    parameters = {"task": "classification", "k": METHODS[method].region.k, "preset": preset}
    if method.startswith("dews"):
        parameters |= {"metric": "log_loss", "mode": "min"}
    elif not method.startswith("lwse"):
        parameters |= {"metric": "accuracy", "mode": "max"}
    return getattr(deskit, DESKIT_CLASS_NAMES[method])(**parameters)


def predict_deskit_inputs(method, members, X):
    """Return the members' outputs in the form that deskit's ``method`` takes."""
    if uses_probabilities(method):
        return predict_member_probabilities(members, X)
    return {f"m{index}": member.predict(X) for index, member in enumerate(members)}
