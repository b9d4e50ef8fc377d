"""OpenTelemetry traces: one for each root task, across processes."""
