"""One program on many devices: what `pmap`, `soft_pmap` and `shard_map` are built on."""
