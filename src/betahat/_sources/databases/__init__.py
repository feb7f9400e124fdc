"""The rows of SQL queries, from DuckDB, SQLite and PostgreSQL."""
