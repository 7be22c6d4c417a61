"""A support service. These two lines are all that it has of otel-replay."""

import otel_replay

otel_replay.instrument()
