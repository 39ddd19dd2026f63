"""The model file: ``save`` and ``load``. docs/model-format.md describes it for users.

archive        the zip file, and the order of the steps
contents       a model as plain data: JSON objects, arrays, and a skops archive
serializer     from objects to contents
deserializer   from contents to validated objects
array_codec    arrays in the narrowest exact dtype
type_names     from the type names in a file to classes
adapters       our own representation of objects that skops cannot store safely
skops_io       all other third-party objects, through skops
skops_audit    the audit of a skops archive before it is loaded
allowlist      the names that need no ``trusted=``
scikit_learn   validation and upgrade of loaded scikit-learn estimators
migrations/    from the contents of older formats to those of the current one
"""

from competent._persistence.archive import FORMAT, load, save

__all__ = ["FORMAT", "load", "save"]
