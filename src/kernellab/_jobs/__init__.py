"""What runs in a worker: load, plan, check, time, compile, call once."""
