"""Arrays, validation, devices, implicit derivatives and solutions."""
