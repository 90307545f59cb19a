# The registries that apt is set up to use
hosts_from: apt
