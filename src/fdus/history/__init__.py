"""History features: aggregates of each entity's earlier events, computed for every row of a log."""
