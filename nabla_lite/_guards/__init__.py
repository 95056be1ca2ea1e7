"""The Python state that a trace relies on or changes: guards and side effects, in TorchDynamo's sense."""
