# The repositories that Maven is set up to use
hosts_from: maven
