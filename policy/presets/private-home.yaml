# Hides your other projects and documents: all in the home folder but dotfiles and programs
filesystem:
  private_home: true
