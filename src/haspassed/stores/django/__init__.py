"""The store on a Django database: the same tables and the same SQL, on Django's connections."""
