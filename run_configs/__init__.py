"""Ready-made configurations and prompts, which install with the package."""
