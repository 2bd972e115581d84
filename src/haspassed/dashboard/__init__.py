"""One page that shows subscribers on a time line. It reads their stores, and writes to none."""
