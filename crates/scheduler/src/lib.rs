//! Jobs, stages and tasks as a state machine.
