"""An MLIR-style compiler that finds attention in a tensor graph and emits GPU kernels."""
