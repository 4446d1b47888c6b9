"""The sandbox's services with the handles that only tests need, and those that only tests start."""
