"""The data folder's tables and transactions. The indexes and filters are caches of what is stored here."""
