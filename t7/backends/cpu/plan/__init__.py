"""A traced graph, rewritten for this machine: what `t7.compile` runs.

tracing -> simplifying -> fusion -> lowering -> plan. `tiling` divides large inputs, `watch`
notices new weights, and `compiled` keeps a plan for each input shape.
"""
