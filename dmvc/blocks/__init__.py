"""Row blocks, the stores that hold them and the executors that map tasks over them."""
