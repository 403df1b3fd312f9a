"""The members (base learners) of a head, their importance sampling, and their blend."""

# Importing a module registers its `Member.kind`.
from fdus.members import bagged_trees, boosted_trees, kernel_svm, linear, mlp  # noqa: F401
