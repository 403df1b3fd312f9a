"""The paper's seven comparison methods, as samplers and classifiers, and Self-paced Ensemble."""

from fdus.baselines.base import BaselineClassifier, MethodSampler
from fdus.baselines.cbis import CBISClassifier, CBISSampler
from fdus.baselines.centers_nn import CentersNNClassifier, CentersNNSampler
from fdus.baselines.nb_tomek import NBTomekClassifier, NBTomekSampler
from fdus.baselines.rbu import RBUClassifier, RBUSampler
from fdus.baselines.rus import RUSClassifier, RUSSampler
from fdus.baselines.self_paced import SelfPacedClassifier
from fdus.baselines.ua_kf import UAKFClassifier, UAKFSampler
from fdus.baselines.uss import USSClassifier, USSSampler

__all__ = [
    "CLASSIFIERS",
    "SAMPLERS",
    "CBISClassifier",
    "CBISSampler",
    "CentersNNClassifier",
    "CentersNNSampler",
    "NBTomekClassifier",
    "NBTomekSampler",
    "RBUClassifier",
    "RBUSampler",
    "RUSClassifier",
    "RUSSampler",
    "SelfPacedClassifier",
    "UAKFClassifier",
    "UAKFSampler",
    "USSClassifier",
    "USSSampler",
]

CLASSIFIERS: dict[str, type[BaselineClassifier]] = {
    "nb-tomek": NBTomekClassifier,
    "uss": USSClassifier,
    "rus": RUSClassifier,
    "rbu": RBUClassifier,
    "centers-nn": CentersNNClassifier,
    "cbis": CBISClassifier,
    "ua-kf": UAKFClassifier,
    "self-paced": SelfPacedClassifier,
}
SAMPLERS: dict[str, type[MethodSampler]] = {
    "nb-tomek": NBTomekSampler,
    "uss": USSSampler,
    "rus": RUSSampler,
    "rbu": RBUSampler,
    "centers-nn": CentersNNSampler,
    "cbis": CBISSampler,
    "ua-kf": UAKFSampler,
}
