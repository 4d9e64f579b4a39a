"""A traced graph, rewritten and lowered for this machine: what `t7.compile` runs."""
