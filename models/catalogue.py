"""Every model, by name."""

from knowtrace.datasets.errors import require_known
from knowtrace.datasets.log import Log
from knowtrace.models.bkt import BKT, BKTST
from knowtrace.models.irt import BKTIRT
from knowtrace.models.networks import DKVMN, DTKT, MonotoneDKVMN, SmoothDKVMN

Model = BKT | DKVMN

_KINDS: tuple[type[Model], ...] = (BKT, BKTST, BKTIRT, DKVMN, DTKT, SmoothDKVMN, MonotoneDKVMN)
MODELS = {kind.name: kind for kind in _KINDS}


def as_model(model: str | Model) -> Model:
    """A model from its name, with default settings; a configured model as it is."""
    if isinstance(model, Model):
        return model
    require_known("model", model, MODELS)
    return MODELS[model]()


def default_models(log: Log) -> list[str]:
    return ["bkt", "bkt-st"] if log.has_templates else ["bkt"]


def default_networks(log: Log) -> list[Model]:
    return [DKVMN(), DTKT(), MonotoneDKVMN(), *[DKVMN(templates=True)] * log.has_templates]
