"""Infrastructure that does not depend on tables or models."""
