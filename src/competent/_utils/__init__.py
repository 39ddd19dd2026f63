"""Infrastructure that every layer uses. Nothing here knows about models.

types          type aliases
validation     checks of users' parameters
serializable   declared state of the objects in a model file, and its validation
array_specs    the dtype, shape and range of a stored array
parallel       chunks of rows, and threads
forks          safety of OpenMP after a fork
deadline       time limits
user_warnings  warnings that point at the caller's code
progress       progress bars
caching        memoization of a method's latest call
files          atomic writes
formatting     users' text and numbers for display
table_format   tables of results for display
"""
