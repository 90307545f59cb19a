# The registries that npm is set up to use
hosts_from: npm
