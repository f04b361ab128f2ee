"""The fused CPU engine: traced steps printed as LLVM vector code, with one fit in each lane."""
