"""The kernels. They know only arrays and numbers, and check no bounds."""
