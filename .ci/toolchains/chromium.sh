# The browser that the report's page is tested in. Playwright drives it, and downloads none.
install_chromium() {
  local sudo=()
  command -v chromium >/dev/null && return
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends chromium fonts-liberation >/dev/null
}
install_chromium
