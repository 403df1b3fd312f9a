"""Feature groups, which transform encoded columns into the feature matrix that members use."""

# Importing a module registers its `FeatureGroup.kind`.
from fdus.features import arithmetic, lookup, scaled, sparse_score, target_encoding  # noqa: F401
