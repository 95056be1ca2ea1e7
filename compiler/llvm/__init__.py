"""LLVM IR for arithmetic and math on any number of lanes, whatever the device."""
