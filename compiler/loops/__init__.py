"""The loop IR: kernels as loops over index arithmetic, whatever the device."""
