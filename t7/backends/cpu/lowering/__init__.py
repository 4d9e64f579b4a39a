"""What rules work with: chains of fused ops, the places of values, and the steps that result."""
