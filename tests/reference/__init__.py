"""Every definition in slow, obvious Python, for the contract tests to hold the product to."""
