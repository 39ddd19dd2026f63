"""One module for each command. ``app`` declares the options and imports a module on demand."""
