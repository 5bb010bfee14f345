"""The words of `calc`, read as a spec: shapes, short forms and pasted constructors."""
