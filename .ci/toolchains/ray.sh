# Ray, at the release whose start has been traced to touch nothing but loopback.
install_ray() {
  .venv/bin/python -m pip install --quiet --constraint constraints.txt "ray[client]==2.61.0"
}
install_ray
