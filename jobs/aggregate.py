from mpimr._kinds.blocks.aggregate import AggregateJob

aggregate = AggregateJob()
