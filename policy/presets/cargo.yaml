# The registries that cargo is set up to use
hosts_from: cargo
