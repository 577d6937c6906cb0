"""Running a plan through a method, so that no wanted speech is lost."""
