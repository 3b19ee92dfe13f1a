"""Candidate generation: the first stage, which selects about 200 items for each query with fixed weights.

channels/          the item-to-item similarities, one table each
neighbor_table.py  all channels merged into one table
config.py          the channels and decays of one model
histories.py       the queries' events and their decayed weights
candidates.py      the kernel
retriever.py       its inputs, kept up to date under writes
"""
