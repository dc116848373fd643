"""How fast is it? Rounds, stopping, tuning and comparing."""
