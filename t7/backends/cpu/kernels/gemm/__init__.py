"""Matrix products (GEMM and GEMV), and direct convolution as such a product."""
