"""The evidence rows as a metric space (``metric_space``), and neighbourhoods in it (``local``)."""
