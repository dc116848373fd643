# OpenSSH's server. The tests start their own, on loopback, so the system's service is kept off.
install_sshd() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  if [ ! -x /usr/sbin/sshd ]; then
    "${sudo[@]}" mkdir -p /etc/ssh && "${sudo[@]}" touch /etc/ssh/sshd_not_to_be_run &&
      "${sudo[@]}" apt-get update -qq &&
      "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends openssh-server >/dev/null || return
  fi
  "${sudo[@]}" mkdir -p /run/sshd
}
install_sshd
