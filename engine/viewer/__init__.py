"""The web pages of `vakra view`, and the single page of `vakra report --html`."""
