"""The chaos run: processes tasks while injecting faults, then checks the engine's invariants."""
