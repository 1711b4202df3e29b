"""The simulation: agents, prompt builders, the iteration loop and the triad probe. It does not depend on an engine."""
