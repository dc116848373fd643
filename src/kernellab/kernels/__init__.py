"""The bundled problems. Each package has a PROBLEM, and uses only the public surface."""
