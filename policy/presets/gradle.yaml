# The repositories that Gradle is set up to use
hosts_from: gradle
