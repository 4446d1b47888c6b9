"""The life cycle of attempts, from waiting to settled, for any backend and with or without Galaxy."""
