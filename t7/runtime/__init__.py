"""The Module protocol, and the ops, tape, graph, plan and kernels beneath it."""
