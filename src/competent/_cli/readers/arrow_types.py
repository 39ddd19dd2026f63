"""Arrow's view and extension types as the plain types that its compute functions support."""

import pyarrow as pa

from competent._cli.value_format import format_column
from competent._compat import register_pandas_arrow_types
from competent._data.column_types import to_arrow

register_pandas_arrow_types()


def convert_to_plain_type(column: pa.Array) -> pa.Array | pa.ChunkedArray:
    dtype = column.type
    if isinstance(dtype, pa.BaseExtensionType):
        if dtype.extension_name.startswith("pandas."):  # as the library reads such a column
            return to_arrow(column.to_pandas().array)
        if isinstance(dtype, pa.UuidType):
            return format_column(column)
        column = column.storage.cast(pa.bool_()) if dtype == pa.bool8() else column.storage
    return column.cast(_replace_views(column.type))


def _replace_views(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(dtype):
        return pa.struct(map(_replace_field_views, dtype))
    if pa.types.is_map(dtype):
        return pa.map_(*map(_replace_field_views, (dtype.key_field, dtype.item_field)))
    if pa.types.is_large_list(dtype):
        return pa.large_list(_replace_field_views(dtype.value_field))
    if pa.types.is_list(dtype) or pa.types.is_fixed_size_list(dtype):
        return pa.list_(_replace_field_views(dtype.value_field), getattr(dtype, "list_size", -1))
    if pa.types.is_string_view(dtype):
        return pa.string()
    return pa.binary() if pa.types.is_binary_view(dtype) else dtype


def _replace_field_views(field: pa.Field) -> pa.Field:
    return field.with_type(_replace_views(field.type))
