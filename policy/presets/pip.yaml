# The registries that pip is set up to use
hosts_from: pip
